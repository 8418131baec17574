package docker

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// thisMachine identifies the set of PIDs that this process is in. On Linux that
// is one PID namespace of one boot, and elsewhere one host.
var thisMachine = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, host, boot, namespace)))
})

// thisProcess is the value of ownerLabel.
func thisProcess() string { return fmt.Sprintf("%s-%d", thisMachine(), os.Getpid()) }

// hasExited reports whether the value of ownerLabel names a process of this
// machine that no longer runs.
func hasExited(owner string) bool {
	number, isLocal := strings.CutPrefix(owner, thisMachine()+"-")
	pid, err := strconv.Atoi(number)
	if !isLocal || err != nil {
		return false
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // it only frees a handle
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
