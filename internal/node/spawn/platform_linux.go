package spawn

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// subreaper is true where every orphan becomes the shim's child.
const subreaper = true

func adoptOrphans() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// Pdeathsig covers a shim that is itself killed. It is tied to the thread that
// forks, and the shim forks during init, on the main thread.
func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// self works even after the file is gone, as it is after go run or an upgrade.
func self() (string, error) {
	const link = "/proc/self/exe"
	_, err := os.Stat(link)
	return link, err
}
