package spawn

import (
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sonde/sonde/internal/node/proc"
)

// The kernel drops a signal to the PID 1 of a container unless the process has a
// handler for it, also when the process sends the signal to itself. A process on
// the host would die of it. To get the container's behaviour, the shim traces the
// command while it shuts down, and drops such a signal on its delivery.
//
// Every ptrace call must come from one thread. The shim runs during init, which
// keeps it on the main thread.

// trace attaches to each thread of the process, and reports whether that worked.
func trace(pid int) bool {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task") // without /proc, nothing is traced
	traced := false
	for _, thread := range threads {
		if tid, err := strconv.Atoi(thread.Name()); err == nil && ptrace(unix.PTRACE_SEIZE, tid, unix.PTRACE_O_TRACECLONE) == nil {
			traced = true
		}
	}
	return traced
}

// resume lets a traced thread go on after a stop.
func resume(tid int, status syscall.WaitStatus, stopSignal syscall.Signal) {
	request, signal := unix.PTRACE_CONT, status.StopSignal()
	switch event := int(status >> 16); {
	case event == unix.PTRACE_EVENT_STOP && signal != syscall.SIGTRAP:
		request, signal = unix.PTRACE_LISTEN, 0 // it stays stopped until SIGCONT
	case event != 0:
		signal = 0
	case signal == stopSignal:
		// While the thread is stopped here, its mask cannot be blocking the signal.
		if text, err := os.ReadFile("/proc/" + strconv.Itoa(tid) + "/status"); err == nil && !proc.ParseStatus(string(text)).Handles(signal) {
			signal = 0
		}
	}
	_ = ptrace(request, tid, int(signal)) // an error means that the thread has just ended
}

func ptrace(request, tid, data int) error {
	if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, uintptr(request), uintptr(tid), 0, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
