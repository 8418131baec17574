package proc

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// All returns the processes of this machine.
func All() ([]Process, error) {
	const zombie = 5 // SZOMB in sys/proc.h
	infos, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	if err != nil {
		return nil, err
	}
	all := make([]Process, len(infos))
	for i, info := range infos {
		all[i] = Process{
			PID: int(info.Proc.P_pid), Parent: int(info.Eproc.Ppid), Group: int(info.Eproc.Pgid),
			Name: unix.ByteSliceToString(info.Proc.P_comm[:]), UID: int(info.Eproc.Ucred.Uid),
			Zombie: info.Proc.P_stat == zombie, Handled: uint64(info.Proc.P_sigcatch | info.Proc.P_sigmask),
		}
	}
	return all, nil
}

// Listeners is not offered: macOS tells a process's sockets only through libproc, which needs cgo.
func Listeners([]Process) ([]netip.AddrPort, error) { return nil, errors.ErrUnsupported }

// Servers is not offered, for the same reason.
func Servers([]Process) ([]Process, error) { return nil, errors.ErrUnsupported }
