//go:build unix

package docker

import (
	"strconv"
	"strings"
	"syscall"
)

// linuxSignals has Linux's numbers for the usual stop signals. macOS numbers some differently.
var linuxSignals = map[string]syscall.Signal{"HUP": 1, "INT": 2, "QUIT": 3, "USR1": 10, "USR2": 12, "TERM": 15, "WINCH": 28}

// StopSignal implements [node.Signaller].
func (i *instance) StopSignal() syscall.Signal {
	if number, err := strconv.ParseUint(i.stopSignal, 10, 6); err == nil {
		return syscall.Signal(number)
	}
	return linuxSignals[strings.TrimPrefix(strings.ToUpper(i.stopSignal), "SIG")]
}
