package pod

import (
	"time"

	"github.com/sonde/sonde/health"
)

// Reason says what an [Event] is about.
type Reason string

// The kubelet's reasons.
const (
	Created             Reason = "Created"
	Started             Reason = "Started"
	Failed              Reason = "Failed" // the container could not be started
	Unhealthy           Reason = "Unhealthy"
	ProbeWarning        Reason = "ProbeWarning"
	Killing             Reason = "Killing"
	BackOff             Reason = "BackOff"
	FailedPostStartHook Reason = "FailedPostStartHook"
	FailedPreStopHook   Reason = "FailedPreStopHook"
	DeadlineExceeded    Reason = "DeadlineExceeded" // the pod ran past activeDeadlineSeconds
)

// Reasons for what the kubelet does without an event.
const (
	Ready     Reason = "Ready"     // the pod's Ready condition turned true
	NotReady  Reason = "NotReady"  // and false again
	Probed    Reason = "Probed"    // a probe ran, whatever its outcome
	Signalled Reason = "Signalled" // the stop signal was sent
	Killed    Reason = "Killed"    // SIGKILL was sent, because time ran out
	Exited    Reason = "Exited"    // an instance ended
	SlowHook  Reason = "SlowHook"  // a postStart hook is still running after 5 s
)

// Type is the severity of an [Event].
type Type string

// The types, as in core/v1.
const (
	Normal  Type = "Normal"
	Warning Type = "Warning"
)

// Type returns the severity of events with this reason.
func (r Reason) Type() Type {
	switch r {
	case Failed, Unhealthy, ProbeWarning, BackOff, FailedPostStartHook, FailedPreStopHook, NotReady, Killed:
		return Warning
	default:
		return Normal
	}
}

// An Event is one thing that happened to a pod.
type Event struct {
	Time time.Time
	// Container is empty for an event about the whole pod.
	Container string
	Reason    Reason
	// Message is the kubelet's message, if the kubelet has such an event. It can hold text that
	// the app chose. It is empty for Probed.
	Message string
	// Attempt is set for Probed, Unhealthy and ProbeWarning.
	Attempt *health.Attempt
	// Cause is the probe behind a Killing, or 0 if there is none.
	Cause health.Kind
	// Exit is set for Exited.
	Exit *Exit
	// ExecProbe is set for Exited if an exec probe's command was running then.
	ExecProbe health.Kind
	// Delay is the grace period for Killing, and the rest of the wait for BackOff.
	Delay time.Duration
	// Err is the cause of a failed hook, which the kubelet keeps out of its event.
	Err error
}
