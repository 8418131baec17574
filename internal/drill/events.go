//go:build unix

package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// events are what happened to a pod, in order.
type events []pod.Event

func (es events) since(t time.Time) events {
	i, _ := slices.BinarySearchFunc(es, t, func(e pod.Event, t time.Time) int { return e.Time.Compare(t) })
	return es[i:]
}

// first returns nil if there is no such event. The container "" is the pod.
func (es events) first(container string, reason pod.Reason) *pod.Event {
	for i := range es {
		if es[i].Container == container && es[i].Reason == reason {
			return &es[i]
		}
	}
	return nil
}

func (es events) last(container string, reason pod.Reason) *pod.Event {
	for i := range slices.Backward(es) {
		if es[i].Container == container && es[i].Reason == reason {
			return &es[i]
		}
	}
	return nil
}

// ready reports whether the pod is Ready after the last event.
func (es events) ready() bool {
	for _, e := range slices.Backward(es) {
		if e.Reason == pod.Ready || e.Reason == pod.NotReady {
			return e.Reason == pod.Ready
		}
	}
	return false
}

func (es events) attempts(container string, kind health.Kind) (all attempts) {
	for _, e := range es {
		if e.Reason == pod.Probed && e.Container == container && e.Attempt.Kind == kind {
			all = append(all, newAttempt(*e.Attempt))
		}
	}
	return all
}

// An attempt is one run of a probe.
type attempt struct{ health.Attempt }

// newAttempt takes back a pass whose command left a child holding its output.
// In a cluster the pass would come no sooner than the timeout, and perhaps never.
func newAttempt(a health.Attempt) attempt {
	if r := &a.Result; r.Outcome.Passed() && errors.Is(r.Err, probe.ErrOutputHeld) {
		r.Outcome, r.Err = probe.Failure, errors.Join(r.Err, context.DeadlineExceeded)
		r.Message = "the command exited with 0, but a child still held its output after " + text.Seconds(a.Elapsed)
	}
	return attempt{a}
}

func (a attempt) passed() bool  { return a.Result.Outcome.Passed() }
func (a attempt) failed() bool  { return a.Result.Outcome == probe.Failure }
func (a attempt) errored() bool { return a.Result.Outcome == probe.Error }
func (a attempt) timedOut() bool {
	return errors.Is(a.Result.Err, context.DeadlineExceeded) && !a.refused()
}
func (a attempt) refused() bool  { return diagnose.Refused(a.Result.Err) }
func (a attempt) held() bool     { return errors.Is(a.Result.Err, probe.ErrOutputHeld) }
func (a attempt) end() time.Time { return a.Began.Add(a.Elapsed) }

// attempts are those of one probe, in order.
type attempts []attempt

// last returns an attempt that did not pass if there is none.
func (as attempts) last() attempt {
	if len(as) == 0 {
		return attempt{}
	}
	return as[len(as)-1]
}

func (as attempts) where(keep func(attempt) bool) attempts {
	return slices.DeleteFunc(slices.Clone(as), func(a attempt) bool { return !keep(a) })
}

// begunSince leaves out an attempt that was in flight at t.
func (as attempts) begunSince(t time.Time) attempts {
	return as.where(func(a attempt) bool { return !a.Began.Before(t) })
}

// streak returns the latest attempts that are all alike.
func (as attempts) streak(like func(attempt) bool) attempts {
	i := len(as)
	for i > 0 && like(as[i-1]) {
		i--
	}
	return as[i:]
}

// slowest returns the time of the slowest attempt that passed.
func (as attempts) slowest() (most time.Duration) {
	for _, a := range as.where(attempt.passed) {
		most = max(most, a.Elapsed)
	}
	return most
}

// A containerEnd is the end of a container that nobody asked for.
type containerEnd struct {
	pod.Event
	// age is how long the container had run.
	age time.Duration
}

// firstEnd returns the first crash, or kill by a probe, at or after t, or nil.
// A container that has completed its work does not count.
func (s *session) firstEnd(all events, t time.Time) *containerEnd {
	stopping, from := map[string]bool{}, len(all)-len(all.since(t))
	for i, e := range all[from:] {
		switch e.Reason {
		case pod.Started:
			stopping[e.Container] = false
			continue
		case pod.Killing:
			if stopping[e.Container] = true; e.Cause == 0 {
				continue
			}
		case pod.Exited:
			if stopping[e.Container] || (e.Exit.Code == 0 && s.mayComplete(s.container(e.Container))) {
				continue
			}
		case pod.Failed, pod.FailedPostStartHook:
		default:
			continue
		}
		end := &containerEnd{Event: e}
		if started := all[:from+i].last(e.Container, pod.Started); started != nil {
			end.age = e.Time.Sub(started.Time)
		}
		return end
	}
	return nil
}

// String gives a sentence: `container "app" exited with code 1 after 6 s`.
func (e *containerEnd) String() string {
	return fmt.Sprintf("container %q %s", e.Container, e.what(e.age))
}

func (e *containerEnd) what(after time.Duration) string {
	switch {
	case e.Reason == pod.Failed:
		return "could not be started: " + e.Err.Error()
	case e.Reason == pod.FailedPostStartHook:
		return "was killed because its postStart hook failed: " + e.Err.Error()
	case e.Reason == pod.Killing:
		return fmt.Sprintf("was killed by its %s probe after %s", e.Cause, text.Seconds(after))
	case e.Exit.OOMKilled:
		return "went past its memory limit and was killed after " + text.Seconds(after)
	}
	return fmt.Sprintf("exited with code %d after %s", e.Exit.Code, text.Seconds(after))
}
