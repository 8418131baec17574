package probe

import (
	"context"
	"time"
)

// TCP passes if a connection opens. It sends and reads nothing.
type TCP struct {
	Host string
	Port int
	Dial DialFunc
}

// Probe implements [Prober].
func (p *TCP) Probe(ctx context.Context, timeout time.Duration) Result {
	watch := stopwatch{began: time.Now()}
	conn, err := p.Dial.until(ctx, deadlineAfter(watch.began, timeout), "tcp", hostPort(p.Host, p.Port))
	if err != nil {
		return watch.stamp(unreached(ctx, err))
	}
	// DoTCPProbe in pkg/probe/tcp passes even if closing fails.
	_ = conn.Close()
	return watch.stamp(Result{Outcome: Success})
}
