//go:build unix

package edit

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestASignalWaitsForTheWrite(t *testing.T) {
	if os.Getenv("HOLD_SIGNALS") != "" {
		release := holdSignals()
		_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
		time.Sleep(50 * time.Millisecond) // without the hold, the signal has ended the process by now
		_, _ = os.Stdout.WriteString("written\n")
		release()
		time.Sleep(time.Minute)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "HOLD_SIGNALS=1")
	if out, err := cmd.Output(); !strings.Contains(string(out), "written") || err == nil || err.Error() != "signal: terminated" {
		t.Errorf("got %q, %v", out, err)
	}
}
