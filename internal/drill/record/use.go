package record

import (
	"time"

	"github.com/sonde/sonde/internal/node"
)

// A Sample is how much a pod has used each dependency until some moment.
type Sample struct {
	Time time.Time
	Uses map[string]node.Use
}

// Samples are in order.
type Samples []Sample

// grew returns the times of the samples in that span at which the use of the dependency had grown.
func (ss Samples) grew(dependency string, from, to time.Time) (times []time.Time) {
	for i := 1; i < len(ss); i++ {
		if !ss[i-1].Time.Before(from) && !ss[i].Time.After(to) &&
			ss[i].Uses[dependency].Total() > ss[i-1].Uses[dependency].Total() {
			times = append(times, ss[i].Time)
		}
	}
	return times
}

// Before returns the pod's use of the dependency when the outage began.
func (o *Outage) Before(dependency string) (use node.Use) {
	for _, sample := range o.Samples {
		if !sample.Time.After(o.From) {
			use = sample.Uses[dependency]
		}
	}
	return use
}

// WasBusy reports whether the pod used the dependency in the last seconds before the outage.
func (o *Outage) WasBusy(dependency string) bool {
	return len(o.Samples.grew(dependency, time.Time{}, o.From)) > 0
}

// UsedAgain reports whether the pod has used the dependency since the outage. A pod that was
// busy with it must keep using it. Once is not enough then: a client library often reconnects
// by itself although the app's own loop has ended, and bytes that hung arrive late.
func (o *Outage) UsedAgain(dependency string) bool {
	times := o.Samples.grew(dependency, o.To, o.Pod.Until.Add(time.Hour))
	return len(times) > 0 && (!o.WasBusy(dependency) || times[len(times)-1].Sub(times[0]) >= time.Second)
}

// MustUseAgain reports whether a sound app would use the dependency soon after this outage:
// it was busy with it, or the outage has reset its connections.
func (o *Outage) MustUseAgain(dependency string) bool {
	return o.WasBusy(dependency) || (o.Loss.Fault.Kind == node.FaultDown && o.Before(dependency).Total() > 0)
}
