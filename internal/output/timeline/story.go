// Package timeline shows a pod's events to people and to programs: as a timeline, a
// live status, JSON lines and a closing summary.
package timeline

import (
	"errors"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// Advice is what diagnosis found out about an event.
type Advice struct {
	// Cause is a few words that can follow "killed by its liveness probe after 30 s; ".
	Cause string
	// Hint is the cause in full, and the fix.
	Hint string
	// Quiet keeps the hint for the summary: it has been shown, or is not yet due.
	Quiet bool
}

// A Story is what has happened to one pod so far, in bounded memory.
type Story struct {
	Spec *podspec.Spec
	// Attached is true if the pod is not ours, so that kills are only reported.
	Attached bool
	// Qualified is true if the pod is one of several, and so must be named.
	Qualified bool

	mu         sync.Mutex
	began      time.Time
	firstReady time.Duration // 0 until then
	ready      bool
	chapters   []*chapter
	final      *corev1.PodStatus // set by Finish
}

// A chapter is one container's part of a story.
type chapter struct {
	name      string
	startedAt time.Time
	running   bool
	starts    int
	backOff   time.Time // when the current back-off ends
	killing   bool      // the instance is being stopped
	condemned bool      // by a probe, and no new one has started
	forced    bool      // the pod's deletion needed SIGKILL
	probes    [health.Readiness + 1]probeTale
	endings   []*ending
	// hook is the latest advice on a hook that did not end.
	hook *trouble
	// doubt is the latest advice on a probe that passed, by its kind.
	doubt [health.Readiness + 1]*trouble
}

type probeTale struct {
	// The latest attempt.
	outcome           probe.Outcome
	streak, threshold int
	errors            int
	// held is true once an attempt has passed whose verdict a cluster would have waited for.
	held bool
	// current is true once this instance has had an attempt.
	current bool
	// opened is true once an attempt at this instance was not refused.
	opened bool
	// trouble is the latest attempt that did not succeed, and broken the latest error.
	trouble, broken *trouble
}

// A trouble is one kind of thing that a probe said.
type trouble struct {
	key, message string
	refused      bool
	advice       Advice
}

// An ending is a way in which a container's instances ended, and how often.
type ending struct {
	cause  health.Kind // the probe that killed it
	reason pod.Reason
	exit   pod.Exit
	// These are of the latest time.
	count       int
	after       time.Duration
	trouble     *trouble
	neverOpened bool
	detail      string
}

// NewStory begins the story of a pod.
func NewStory(spec *podspec.Spec) *Story {
	s := &Story{Spec: spec, began: time.Now()}
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		s.chapters = append(s.chapters, &chapter{name: c.Name, startedAt: s.began})
	}
	return s
}

func (s *Story) chapter(name string) *chapter {
	return s.chapters[slices.IndexFunc(s.chapters, func(c *chapter) bool { return c.name == name })]
}

// Record adds an event. It reports whether the event is news, which a passing
// attempt is only while it changes something.
func (s *Story) Record(e pod.Event) (news bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Container == "" {
		if s.ready = e.Reason == pod.Ready; s.ready && s.firstReady == 0 && s.final == nil {
			s.firstReady = max(e.Time.Sub(s.began), 1)
		}
		return true
	}
	c := s.chapter(e.Container)
	switch {
	case s.final != nil:
		c.forced = c.forced || e.Reason == pod.Killed
		c.running = c.running && e.Reason != pod.Exited
		c.killing = c.killing || e.Reason == pod.Killing
		return e.Reason != pod.Probed
	case e.Reason == pod.Probed:
		return c.probes[e.Attempt.Kind].record(e.Attempt)
	}
	c.record(e, s.Attached)
	return true
}

func (t *probeTale) record(a *health.Attempt) (news bool) {
	result := &a.Result
	refused := errors.Is(result.Err, syscall.ECONNREFUSED)
	news = result.Outcome == probe.Success && (t.outcome != probe.Success || a.Streak <= a.Threshold)
	t.outcome, t.streak, t.threshold = result.Outcome, a.Streak, a.Threshold
	t.opened = t.opened || !refused
	t.current = true
	t.held = t.held || (result.Outcome == probe.Success && errors.Is(result.Err, probe.ErrOutputHeld))
	if result.Outcome == probe.Success {
		return news
	}
	if key := troubleKey(result.Message); t.trouble == nil || t.trouble.key != key {
		t.trouble = &trouble{key: key, message: result.Message, refused: refused}
	}
	if result.Outcome == probe.Error {
		t.errors++
		t.broken = t.trouble
	}
	return false // Unhealthy or ProbeWarning follows
}

var sourcePort = regexp.MustCompile(`:\d+->`)

// troubleKey is the same for messages that differ only by a connection's source port.
func troubleKey(message string) string { return sourcePort.ReplaceAllLiteralString(message, "->") }

func (c *chapter) record(e pod.Event, attached bool) {
	switch e.Reason {
	case pod.Started:
		c.begin(e.Time)
	case pod.BackOff:
		c.backOff = e.Time.Add(e.Delay)
	case pod.Failed, pod.FailedPostStartHook:
		c.end(e, ending{reason: e.Reason, detail: e.Err.Error()})
	case pod.Killing:
		c.killing = true
		if e.Cause != 0 {
			tale := &c.probes[e.Cause]
			c.end(e, ending{reason: e.Reason, cause: e.Cause, trouble: tale.trouble, neverOpened: !tale.opened})
			c.condemned = true
		}
		if attached {
			c.starts = max(c.starts, 1) // the first start was not ours to see
			c.begin(e.Time)
			c.condemned = true // until a probe passes again
		}
	case pod.Exited:
		if !c.killing {
			c.end(e, ending{reason: e.Reason, exit: *e.Exit})
		}
		c.running = false
	default:
	}
}

func (c *chapter) begin(at time.Time) {
	c.startedAt, c.running, c.killing, c.condemned = at, true, false, false
	c.starts++
	for i := range c.probes {
		tale := &c.probes[i]
		tale.outcome, tale.current, tale.opened = probe.Error, false, false
	}
}

func (c *chapter) end(e pod.Event, next ending) {
	next.count, next.after = 1, e.Time.Sub(c.startedAt)
	for _, known := range c.endings {
		if known.reason == next.reason && known.cause == next.cause && known.exit == next.exit {
			next.count += known.count
			*known = next
			return
		}
	}
	c.endings = append(c.endings, &next)
}

// advise attaches advice to the trouble that the event told of.
func (s *Story) advise(e pod.Event, advice Advice) {
	if e.Container == "" || advice == (Advice{}) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch c, a := s.chapter(e.Container), e.Attempt; {
	case e.Exit != nil:
		for _, known := range c.endings {
			if known.reason == pod.Exited && known.exit == *e.Exit {
				known.trouble = &trouble{advice: advice}
			}
		}
	case a == nil:
		c.hook = &trouble{advice: advice}
	case a.Result.Outcome == probe.Success:
		c.doubt[a.Kind] = &trouble{advice: advice}
	default:
		if t := c.probes[a.Kind].trouble; t != nil && t.key == troubleKey(a.Result.Message) {
			t.advice = advice
		}
	}
}

// Finish ends the part of the story that is judged. What follows is the pod's deletion.
func (s *Story) Finish(status corev1.PodStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.final == nil {
		s.final = &status
	}
}

// Condemned reports whether a probe has had the container killed, with no sign
// of life since.
func (s *Story) Condemned(container string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.chapter(container)
	revived := s.Attached && (c.probes[health.Liveness].outcome.Passed() || c.probes[health.Startup].outcome.Passed())
	return c.condemned && !revived
}

// label names a container, or the pod for "".
func (s *Story) label(container string) string {
	switch {
	case !s.Qualified:
		return container
	case container == "" || len(s.chapters) == 1:
		return s.Spec.Pod.Name
	}
	return s.Spec.Pod.Name + "/" + container
}
