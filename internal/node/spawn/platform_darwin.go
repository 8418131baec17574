package spawn

import (
	"os"
	"syscall"
)

// subreaper is false: an orphan is known only by its process group.
const subreaper = false

func adoptOrphans() error { return nil }

func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func self() (string, error) { return os.Executable() }
