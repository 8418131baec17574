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

// duplicateWindow is the time in which a second signal counts as a copy of the first.
// timeout(1) and some terminals send one to the process, and then one to its group.
const duplicateWindow = 50 * time.Millisecond

// Interruptible handles this process's signals until release is called.
// stop ends on SIGINT, SIGTERM, SIGHUP or a closed standard output, and asks for
// an orderly end. now ends on a second SIGINT or SIGTERM, and asks for an instant one.
func Interruptible(ctx context.Context) (stop, now context.Context, release func()) {
	now, force := context.WithCancel(ctx)
	stop, interrupt := context.WithCancel(now)
	signals, pipes := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// With a handler, a broken pipe gives a write error and does not kill this process.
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
				} else if received != syscall.SIGHUP && time.Since(first) > duplicateWindow {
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

// stdoutClosed polls, because a quiet pod may never cause another write that would fail.
func stdoutClosed() bool {
	fds := []unix.PollFd{{Fd: int32(syscall.Stdout), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
