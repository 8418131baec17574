package kubelet_test

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The kubelet's tickers have an arbitrary phase, and it notices changes by polling.
// So an interval may differ by this many seconds.
const (
	appSlack       = 2.2
	readinessSlack = 3.2
)

// compare reports how Sonde's lines differ from the recording. Their times may count from any moment.
func (r recording) compare(t *testing.T, got []line) {
	t.Helper()
	slices.SortStableFunc(got, func(a, b line) int { return cmp.Compare(a.At, b.At) })
	first := slices.IndexFunc(got, func(l line) bool { return l.Event != "" })
	if first < 0 {
		t.Fatalf("the app never started: %+v", got)
	}
	zero := got[first].At
	for i := range got {
		got[i].At -= zero
	}
	got = slices.DeleteFunc(got, func(l line) bool { return l.At > r.Seconds })

	switch r.Kind {
	case verdictKind:
		if want, got := verdictOf(r.lines), verdictOf(got); !reflect.DeepEqual(want, got) {
			t.Errorf("\nkubelet: %+v\nSonde:   %+v", want, got)
		}
	case timelineKind:
		r.compareTimeline(t, got)
	default:
		t.Fatalf("unknown kind %q", r.Kind)
	}
}

type verdict struct {
	ready       bool
	lastMessage string
	// requests holds the first two distinct requests.
	requests []request
}

// After these words the kubelet quotes its container runtime, or an error that depends on timing.
var freeText = regexp.MustCompile(`(?s)(probe errored and resulted in \w+ state:).*|(probe failed: Get "[^"]*":)(?: read tcp| write tcp| EOF| net/http).*`)

func verdictOf(lines []line) (v verdict) {
	for _, l := range lines {
		switch {
		case l.Reason == "Ready":
			v.ready = true
		case l.Reason == "Unhealthy", l.Reason == "ProbeWarning":
			v.lastMessage = l.Reason + ": " + freeText.ReplaceAllString(l.Message, "$1$2")
		case l.Event == "", l.Event == "start", l.Event == "term":
		case len(v.requests) < 2 && (v.requests == nil || !reflect.DeepEqual(v.requests[0], l.request)):
			v.requests = append(v.requests, l.request)
		}
	}
	return v
}

func (r recording) compareTimeline(t *testing.T, got []line) {
	t.Helper()
	// A complaint near the end of one run may fall just after the end of the other.
	const margin = 4
	for who, runs := range map[string][2][]line{"the kubelet": {r.lines, got}, "Sonde": {got, r.lines}} {
		other := complaints(runs[1], r.Seconds)
		for complaint := range complaints(runs[0], r.Seconds-margin) {
			if !other[complaint] {
				t.Errorf("only %s says %q", who, complaint)
			}
		}
	}
	if err := r.compareSteps(appSteps(r.lines), appSteps(got), appSlack); err != nil {
		t.Error(err)
	}
	// Without a readiness probe, the kubelet misses short gaps between instances.
	if strings.Contains(string(r.Pod), "readinessProbe") {
		if err := r.compareSteps(readinessSteps(r.lines), readinessSteps(got), readinessSlack); err != nil {
			t.Error(err)
		}
	}
}

// complaints returns the kinds of liveness and startup trouble that were reported, without details.
func complaints(lines []line, until float64) map[string]bool {
	kinds := map[string]bool{}
	for _, l := range lines {
		if l.At < until && (l.Reason == "Unhealthy" || l.Reason == "Killing") && !strings.HasPrefix(l.Message, "Readiness") {
			kind, _, _ := strings.Cut(l.Message, ":")
			kinds[kind] = true
		}
	}
	return kinds
}

type step struct {
	name string
	at   float64
}

// appSteps returns the starts, stops and hooks, and the first request of each kind to each instance.
func appSteps(lines []line) (steps []step) {
	order := func(l line) float64 {
		if l.Echo == "post" {
			return l.At + 0.3 // a postStart hook races with the app's start
		}
		return l.At
	}
	seen := map[string]bool{}
	for _, l := range slices.SortedStableFunc(slices.Values(lines), func(a, b line) int { return cmp.Compare(order(a), order(b)) }) {
		name := strings.TrimSpace(l.Event + " " + cmp.Or(l.URI, l.Echo))
		if name == "start" {
			clear(seen)
		}
		if name != "" && !seen[name] {
			seen[name], steps = true, append(steps, step{name, l.At})
		}
	}
	for i := 1; i < len(steps); i++ { // probes that become due together have no order
		if strings.HasSuffix(steps[i-1].name, "?liveness") && strings.HasSuffix(steps[i].name, "?readiness") {
			steps[i-1], steps[i] = steps[i], steps[i-1]
		}
	}
	return steps
}

func readinessSteps(lines []line) (steps []step) {
	for _, l := range lines {
		if l.Reason == "Ready" || l.Reason == "NotReady" {
			steps = append(steps, step{l.Reason, l.At})
		}
	}
	return steps
}

// compareSteps requires the same steps in the same order, at similar intervals.
func (r recording) compareSteps(want, got []step, slack float64) error {
	// The kubelet's back-off can be half as long again as the nominal wait.
	const jitter, shortestBackOff, margin = 1.6, 8, 3
	var wantAt, gotAt float64
	shared := min(len(want), len(got))
	for i := range shared {
		wantGap, gotGap := want[i].at-wantAt, got[i].at-gotAt
		similar := math.Abs(wantGap-gotGap) <= slack
		if want[i].name == "start" && wantGap > shortestBackOff {
			similar = wantGap*0.55-1 <= gotGap && gotGap <= wantGap+slack
		}
		if want[i].name != got[i].name || !similar {
			return fmt.Errorf("step %d: the kubelet has %q after %.1f s, and Sonde has %q after %.1f s", i, want[i].name, wantGap, got[i].name, gotGap)
		}
		wantAt, gotAt = want[i].at, got[i].at
	}
	// An extra step counts only if the other run had time for it too.
	switch {
	case len(want) > shared && gotAt+want[shared].at-wantAt < r.Seconds-margin:
		return fmt.Errorf("only the kubelet has %q, at %.1f s", want[shared].name, want[shared].at)
	case len(got) > shared && wantAt+(got[shared].at-gotAt)*jitter < r.Seconds-margin:
		return fmt.Errorf("only Sonde has %q, at %.1f s", got[shared].name, got[shared].at)
	}
	return nil
}
