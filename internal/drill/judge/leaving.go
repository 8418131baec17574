package judge

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// sleepMargin is what a preStop sleep adds to the endpoint lag, which varies.
const sleepMargin = 3 * time.Second

// afterDeletion returns the events from the pod's deletion on.
func (j rollout) afterDeletion() record.Events { return j.life.Pod.Events.Since(j.life.DeletedAt) }

// explainLeaving gives the settings that would save the requests, or else says
// what to change in the app.
func (j rollout) explainLeaving(lost traffic.Records) {
	s, life, c, r := j.subject, j.life, j.container, j.result
	lag, slowest, sleeps := *s.Options.EndpointLag, life.Pod.Requests.Slowest(), j.signalDelay(c)
	signalled := life.Signalled(c)
	exitsAtOnce := lost.Any(func(q traffic.Record) bool { return q.Reused && q.Outcome == traffic.CutOff })
	// A sleep can save only a request that came on a new connection, while the pod was still an endpoint.
	var early traffic.Records
	outlastsGrace := false
	for _, q := range lost {
		switch killed := life.Pod.CutBySIGKILL(q); {
		case q.Request.Kind == traffic.Job:
			r.Hint(dropsJob)
		case killed && stillListens(life.Pod.Containers[s.OwnerOf(q.Port).Name].Stop, q.Port) &&
			(q.IsStream() || q.Began.After(life.RemovedAt)):
			if r.Hint(neverStopped); q.IsStream() {
				r.Hint(endStreams)
			}
		case q.IsStream() && q.Worked() && killed:
			r.Hint(endStreams)
		case q.IsStream() && q.Worked():
			r.Hint("on the stop signal, send each WebSocket a close frame, so that its client knows to connect again")
		case killed && q.Began.Sub(signalled) > time.Second/2 && q.Began.After(life.RemovedAt):
			r.Hint(closeConnections)
		case killed:
			outlastsGrace, slowest = true, max(slowest, q.Elapsed)
		case q.Outcome == traffic.BadAnswer && q.End().After(signalled) && (q.Began.Before(signalled) || sleeps > lag):
			r.Hint("requests that are in flight at the stop signal get an error: " +
				"make the app finish them first, and only then close its database pool and other clients")
		case exitsAtOnce && q.Outcome == traffic.CutOff:
			r.Hint("the app exits with requests in flight on connections that stay open, and no sleep moves those: " +
				"on the stop signal, make it finish the requests first, as GracefulStop or Shutdown does, and only then exit")
		default:
			early = append(early, q)
		}
	}
	if len(early) > 0 {
		wanted, cutOff := lag+sleepMargin, len(early.With(traffic.CutOff)) > 0 && slowest > sleepMargin/2
		if cutOff {
			wanted = lag + 2*slowest
		}
		own := early.Where(func(q traffic.Record) bool { return s.OwnerOf(q.Port) == c })
		// A server that still ran may have lost its backend, or its proxy to a database.
		others := j.stoppedEarly(early, wanted, len(own) > 0 && own.FirstEnd().Before(signalled))
		if len(own) > 0 && (sleeps < wanted || len(others) == 0) {
			if cutOff {
				r.Hint("the app exits with requests in flight: on the stop signal, make it finish them first; " +
					"until then, a sleep must outlast the slowest request")
			}
			j.explainEarlyStop(wanted, sleeps)
		}
		j.explainOtherStops(others, wanted)
		sleeps = max(sleeps, wanted)
	}
	if needed := max(sleeps, lag) + max(2*slowest, 2*sleepMargin); (outlastsGrace || r.Suggestion.AddsSleep()) &&
		needed > s.Grace {
		r.Suggest(&fix.Suggestion{
			Summary: fmt.Sprintf("raise terminationGracePeriodSeconds from %d to %d", fix.WholeSeconds(s.Grace),
				fix.WholeSeconds(needed)),
			Evidence: "the grace period must cover the preStop hook and then the slowest request, of " + text.Seconds(slowest),
			PodGrace: fix.WholeSeconds(needed),
		})
	}
}

// signalDelay is how long after the deletion the container got its stop signal.
func (j rollout) signalDelay(c *drill.Container) time.Duration {
	if hook := c.PreStop(); hook != nil && hook.Sleep != nil {
		return time.Duration(hook.Sleep.Seconds) * time.Second
	}
	if signalled := j.afterDeletion().First(c.Name, pod.Signalled); signalled != nil {
		return signalled.Time.Sub(j.life.DeletedAt).Round(time.Second)
	}
	return 0
}

// stoppedEarly returns the other containers whose stop may have lost the requests: those
// that own the ports, or with anyOne, all that got their signal before a request was lost.
func (j rollout) stoppedEarly(lost traffic.Records, wanted time.Duration, anyOne bool) []*drill.Container {
	return slices.DeleteFunc(j.subject.LongRunning(), func(c *drill.Container) bool {
		signalled := j.afterDeletion().First(c.Name, pod.Signalled)
		early := signalled != nil && !signalled.Time.After(lost.LastEnd()) && j.signalDelay(c) < wanted
		ownsPort := slices.ContainsFunc(lost, func(q traffic.Record) bool { return j.subject.OwnerOf(q.Port) == c })
		return c == j.container || !early || (!ownsPort && !anyOne)
	})
}

func (j rollout) explainOtherStops(others []*drill.Container, wanted time.Duration) {
	seconds, sleeps := fix.WholeSeconds(wanted), map[string]int32{}
	var names []string
	for _, c := range others {
		if hookDoesWork(c) {
			j.result.Hintf("container %q stops while new requests still arrive: "+
				"make its preStop hook wait %d s before it does anything else", c.Name, seconds)
		} else {
			sleeps[c.Name], names = seconds, append(names, fmt.Sprintf("container %q", c.Name))
		}
	}
	if len(names) > 0 {
		j.result.Suggest(&fix.Suggestion{
			Summary: fmt.Sprintf("give %s a preStop sleep of %d s", text.List(names), seconds), OtherSleeps: sleeps,
			Evidence: fmt.Sprintf("a hook delays only its own container, "+
				"so %s got the stop signal while new requests still arrived",
				text.List(names)),
		})
	}
}

func (j rollout) explainEarlyStop(wanted, sleeps time.Duration) {
	c, r, seconds := j.container, j.result, fix.WholeSeconds(wanted)
	brokenHook, _ := preStopTrouble(j.subject, c, j.life.Pod, j.afterDeletion())
	switch {
	case sleeps >= wanted:
		r.Hint("the app stops serving before it gets the stop signal: " +
			"it must keep serving during the preStop hook, also if its readiness probe fails then")
	case hookDoesWork(c) && brokenHook == "":
		r.Hintf("the app stops serving while new requests still arrive: "+
			"make the preStop hook wait %d s before it does anything else", seconds)
	default:
		summary := "add a preStop sleep of %d s"
		if c.PreStop() != nil {
			summary = "replace the preStop hook with a sleep of %d s"
		}
		r.Suggest(&fix.Suggestion{
			Summary: fmt.Sprintf(summary, seconds), PreStopSleep: seconds,
			Evidence: fmt.Sprintf("new requests still arrive for %s after the deletion, "+
				"and the sleep keeps the app serving until they have stopped", text.Seconds(*j.subject.Options.EndpointLag)),
		})
	}
	r.Hint(brokenHook)
}

var sleepCommand = regexp.MustCompile(`^(\S*sh -c )?\S*sleep [\d.]+s?$`)

// hookDoesWork reports whether something is lost by replacing the preStop hook with a sleep.
func hookDoesWork(c *drill.Container) bool {
	hook := c.PreStop()
	return hook != nil && hook.Sleep == nil &&
		(hook.Exec == nil || !sleepCommand.MatchString(strings.Join(hook.Exec.Command, " ")))
}
