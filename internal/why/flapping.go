package why

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
)

const (
	// flapQuiet is how long readiness must hold before it no longer counts as changing.
	flapQuiet = 5 * time.Minute
	// warmUp is how long the failures of a start are taken to last, where an event mixes them with later ones.
	warmUp = time.Minute
)

// flapping explains a container whose readiness keeps changing. Kubernetes keeps only the
// last change, so the earlier ones are inferred from the events: the probe has failed often
// enough for several spells, and too seldom for one unbroken spell.
func (c *container) flapping() *trouble {
	if !c.running() || c.spec.ReadinessProbe == nil || c.inStartup() {
		return nil
	}
	check, changed := c.check(health.Readiness), condition(c.pod, corev1.ContainersReady).LastTransitionTime.Time
	interval := max(check.Period, check.Timeout)
	attemptsIn := func(d time.Duration) int { return int(d/interval) + 1 }
	afterStart := c.startedAt().Add(check.InitialDelay + 2*interval + clockSlack)
	if c.now.Sub(changed) > flapQuiet || !changed.After(afterStart) {
		return nil
	}
	var later []record
	var first time.Time
	failed := 0
	for _, r := range c.failures(health.Readiness, c.startedAt(), c.now) {
		n, from := r.event.Count, r.event.First
		if from.Before(afterStart) {
			if n*10 >= attemptsIn(r.event.Last.Sub(from))*8 {
				continue // one unbroken spell: the start itself
			}
			n, from = n-attemptsIn(warmUp), afterStart
		}
		if n > 0 && !r.errored {
			if later, failed = append(later, r), failed+n; first.IsZero() || from.Before(first) {
				first = from
			}
		}
	}
	if len(later) == 0 {
		return nil
	}
	latest := later[len(later)-1]
	attempts, earlier := attemptsIn(latest.event.Last.Sub(first)), failed-check.FailureThreshold
	if !c.status.Ready && latest.event.Last.After(changed) {
		earlier -= attemptsIn(latest.event.Last.Sub(changed))
	}
	// Under 5%, it is one spell and a stray failure long before. Over 80%, it is one spell.
	if earlier < check.FailureThreshold+2 || failed*20 < attempts || failed*10 > attempts*8 || !changed.After(first) {
		return nil
	}
	t := &trouble{container: c, probe: &failingProbe{effect: flaps}, logged: currentInstance, began: changed}
	state := "unready"
	if c.status.Ready {
		state = "ready"
	}
	t.addEvidence("the probe failed %d of about %d attempts in %s, and the pod last turned %s %s ago",
		failed, attempts, age(latest.event.Last.Sub(first)), state, age(c.now.Sub(changed)))
	t.blame(latest)
	return t
}
