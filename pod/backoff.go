package pod

import "time"

const (
	firstDelay = 10 * time.Second
	maxDelay   = 5 * time.Minute
	// forgetAfter is how long an instance must last for the delay to be forgotten.
	forgetAfter = 2 * maxDelay
)

// A backoff spaces a container's restarts as doBackOff in pkg/kubelet/kuberuntime
// does, with client-go's flowcontrol.Backoff: 0, 10, 20, 40 … 300 s.
type backoff struct {
	delay       time.Duration
	lastRestart time.Time
}

func (b *backoff) forgotten(exit time.Time) bool {
	return b.delay == 0 || exit.Sub(b.lastRestart) > forgetAfter
}

// wait returns how much longer a restart must wait, counting from that exit.
func (b *backoff) wait(exit time.Time) time.Duration {
	if b.forgotten(exit) {
		return 0
	}
	return max(b.delay-time.Since(exit), 0)
}

// restarted sets the delay for the restart after this one.
func (b *backoff) restarted(exit time.Time) {
	if b.forgotten(exit) {
		b.delay = firstDelay
	} else {
		b.delay = min(2*b.delay, maxDelay)
	}
	b.lastRestart = time.Now()
}
