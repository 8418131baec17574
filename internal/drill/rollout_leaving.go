//go:build unix

package drill

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// sleepMargin is what a preStop sleep adds to the endpoint lag, which varies.
const sleepMargin = 3 * time.Second

// explainLeaving gives the settings that would save the requests, or else says
// what to change in the app.
func (l *podLife) explainLeaving(r *Result, lost, all traffic.Records) {
	c, seen := l.containerRun(r.Container), l.events().since(l.deletedAt)
	grace, slowest := manifest.Grace(&l.spec.Pod.Spec, nil), all.Slowest()
	brokenHook, _ := c.preStopTrouble(seen)
	killed := seen.first(r.Container, pod.Killed)
	bySIGKILL := func(record traffic.Record) bool { return killed != nil && !record.End().Before(killed.Time) }
	early := lost.Where(func(record traffic.Record) bool { return !record.Began.After(l.removedAt) && !bySIGKILL(record) })
	late := lost.Where(func(record traffic.Record) bool { return record.Began.After(l.removedAt) })

	sleeps := l.signalDelay(c.spec)
	if len(early) > 0 {
		wanted := *l.EndpointLag + sleepMargin
		cutOff := len(early.With(traffic.CutOff)) > 0 && slowest > sleepMargin/2
		if cutOff {
			wanted = *l.EndpointLag + 2*slowest
		}
		own := early.Where(func(record traffic.Record) bool { return l.ownerOf(record.Port).Name == r.Container })
		// A server that still ran may have lost its backend, or its proxy to a database.
		mayNeedOthers := len(own) > 0 && firstEnd(own).Sub(l.deletedAt) < sleeps
		others := l.stoppedEarly(r, early, wanted, mayNeedOthers)
		if len(own) > 0 && (sleeps < wanted || len(others) == 0) {
			l.explainEarlyStop(r, c.spec, brokenHook, wanted, sleeps, cutOff)
			r.hint(brokenHook)
		}
		l.explainOtherStops(r, others, wanted)
		sleeps = max(sleeps, wanted)
	}
	if len(late) > 0 || (l.traffic.KeepAlive && len(early.With(traffic.CutOff)) > 0) {
		r.hint("connections that are open stay with the pod, and no sleep moves them: on the stop signal, make the app finish the requests in flight and close each connection before it exits")
	}
	needed := max(sleeps, *l.EndpointLag) + max(2*slowest, 2*sleepMargin)
	cutByKill := slices.ContainsFunc(lost, bySIGKILL) && len(late) == 0
	if (cutByKill || r.Suggestion.AddsSleep()) && needed > grace {
		r.suggest(&fix.Suggestion{
			Summary:  fmt.Sprintf("raise terminationGracePeriodSeconds from %d to %d", fix.WholeSeconds(grace), fix.WholeSeconds(needed)),
			Evidence: fmt.Sprintf("the grace period must cover the preStop hook and then the slowest request, of %s", text.Seconds(slowest)),
			PodGrace: fix.WholeSeconds(needed),
		})
	}
}

// signalDelay is how long after the deletion the container got its stop signal.
func (l *podLife) signalDelay(c *corev1.Container) time.Duration {
	if hook := preStopOf(c); hook != nil && hook.Sleep != nil {
		return time.Duration(hook.Sleep.Seconds) * time.Second
	}
	if signalled := l.events().since(l.deletedAt).first(c.Name, pod.Signalled); signalled != nil {
		return signalled.Time.Sub(l.deletedAt).Round(time.Second)
	}
	return 0
}

// stoppedEarly returns the other containers whose stop may have lost the requests: those
// that own the ports, or with anyOne, all that got their signal before a request was lost.
func (l *podLife) stoppedEarly(r *Result, lost traffic.Records, wanted time.Duration, anyOne bool) []*corev1.Container {
	return slices.DeleteFunc(l.longRunning(), func(c *corev1.Container) bool {
		signalled := l.events().since(l.deletedAt).first(c.Name, pod.Signalled)
		ownsPort := slices.ContainsFunc(lost, func(record traffic.Record) bool { return l.ownerOf(record.Port).Name == c.Name })
		return c.Name == r.Container || signalled == nil || signalled.Time.After(lastEnd(lost)) || l.signalDelay(c) >= wanted || (!ownsPort && !anyOne)
	})
}

func (l *podLife) explainOtherStops(r *Result, others []*corev1.Container, wanted time.Duration) {
	seconds, sleeps := fix.WholeSeconds(wanted), map[string]int32{}
	var names []string
	for _, c := range others {
		if hook := preStopOf(c); hook != nil && hook.Sleep == nil && !onlySleeps(hook) {
			r.hint(fmt.Sprintf("container %q stops while new requests still arrive: make its preStop hook wait %d s before it does anything else", c.Name, seconds))
			continue
		}
		sleeps[c.Name], names = seconds, append(names, fmt.Sprintf("container %q", c.Name))
	}
	if len(names) > 0 {
		r.suggest(&fix.Suggestion{
			Summary: fmt.Sprintf("give %s a preStop sleep of %d s", text.List(names), seconds), OtherSleeps: sleeps,
			Evidence: fmt.Sprintf("a hook delays only its own container, so %s got the stop signal while new requests still arrived", text.List(names)),
		})
	}
}

func (l *podLife) explainEarlyStop(r *Result, c *corev1.Container, brokenHook string, wanted, sleeps time.Duration, cutOff bool) {
	if cutOff {
		r.hint("the app exits with requests in flight: on the stop signal, make it finish them first; until then, a sleep must outlast the slowest request")
	}
	hook := preStopOf(c)
	switch {
	case sleeps >= wanted:
		r.hint("the app stops serving before it gets the stop signal: it must keep serving during the preStop hook, also if its readiness probe fails then")
	case hook != nil && hook.Sleep == nil && brokenHook == "" && !onlySleeps(hook):
		r.hint(fmt.Sprintf("the app stops serving while new requests still arrive: make the preStop hook wait %d s before it does anything else", fix.WholeSeconds(wanted)))
	default:
		summary := fmt.Sprintf("add a preStop sleep of %d s", fix.WholeSeconds(wanted))
		if hook != nil {
			summary = fmt.Sprintf("replace the preStop hook with a sleep of %d s", fix.WholeSeconds(wanted))
		}
		r.suggest(&fix.Suggestion{
			Summary: summary, PreStopSleep: fix.WholeSeconds(wanted),
			Evidence: fmt.Sprintf("new requests still arrive for %s after the deletion, and the sleep keeps the app serving until they have stopped; it needs Kubernetes 1.30 or later",
				text.Seconds(*l.EndpointLag)),
		})
	}
}

var sleepCommand = regexp.MustCompile(`^(\S*sh -c )?\S*sleep [\d.]+s?$`)

// onlySleeps reports whether nothing is lost by replacing the hook with a sleep.
func onlySleeps(hook *corev1.LifecycleHandler) bool {
	return hook.Exec != nil && sleepCommand.MatchString(strings.Join(hook.Exec.Command, " "))
}
