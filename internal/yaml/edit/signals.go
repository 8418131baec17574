package edit

import (
	"os"
	"os/signal"
	"syscall"
)

// holdSignals puts off Ctrl-C and the like until release is called, so that the
// program does not end while it has a temporary file.
func holdSignals() (release func()) {
	held := make(chan os.Signal, 1)
	signal.Notify(held, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	return func() {
		signal.Stop(held)
		select {
		case received := <-held:
			// Windows cannot send it again. The user can.
			if self, err := os.FindProcess(os.Getpid()); err == nil {
				_ = self.Signal(received)
			}
		default:
		}
	}
}
