package proc_test

import (
	"testing"
	"time"

	"github.com/sonde/sonde/internal/node/proc"
)

func TestProcessesOfLowPriorityLeaveTheMachineIdle(t *testing.T) {
	got, err := proc.ParseMachine("cpu  100 700 50 200 100 1 2 47 0 0\ncpu0 1", "MemFree: 1 kB\nMemAvailable:    2048 kB\n")
	if want := (proc.Machine{Busy: 2 * time.Second, Idle: 10 * time.Second, FreeMemory: 2 << 20}); got != want || err != nil {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if _, err := proc.ParseMachine("", ""); err == nil {
		t.Error("no error for empty texts")
	}
}
