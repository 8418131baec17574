//go:build unix

package podflags

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde/sonde/internal/node/spawn"
)

// echo is how soon a second signal is taken for a copy of the first: timeout(1)
// and some terminals send one to the process, and then one to its group.
const echo = 50 * time.Millisecond

// Interruptible takes charge of this process's signals until release is called.
// stop ends on SIGINT, SIGTERM, SIGHUP or a closed standard output, and asks for
// an orderly end. now ends on a second SIGINT or SIGTERM, and asks for an instant one.
func Interruptible(ctx context.Context) (stop, now context.Context, release func()) {
	now, force := context.WithCancel(ctx)
	stop, interrupt := context.WithCancel(now)
	signals, pipes := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// Caught, a broken pipe is a write error, and not our death.
	signal.Notify(pipes, syscall.SIGPIPE)

	go spawn.ReapOrphans(now)
	go func() {
		watch := time.NewTicker(250 * time.Millisecond)
		defer watch.Stop()
		var first time.Time
		for {
			select {
			case <-now.Done():
				return
			case <-watch.C:
				if stdoutClosed() {
					interrupt()
				}
			case received := <-signals:
				if first.IsZero() {
					first = time.Now()
					interrupt()
				} else if received != syscall.SIGHUP && time.Since(first) > echo {
					force()
				}
			}
		}
	}()
	return stop, now, func() {
		force()
		signal.Stop(signals)
		signal.Stop(pipes)
	}
}

// stdoutClosed tells without writing, which a quiet pod may never do again.
func stdoutClosed() bool {
	fds := []unix.PollFd{{Fd: int32(syscall.Stdout), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
