package agent

import (
	"fmt"
	"syscall"
)

// This file has Linux's numbers. Package syscall has those of the machine that
// Sonde runs on, which may be another system or another processor.

type syscallName int

const (
	sysClose syscallName = iota
	sysConnect
	sysGetdents
	sysGetpid
	sysGetsockname
	sysGetsockopt
	sysKill
	sysOpenat
	sysPpoll
	sysRead
	sysReadlinkat
	sysSendto
	sysSetsockopt
	sysSigaction
	sysSocket
	syscallCount
)

var amd64Numbers = [syscallCount]int64{
	sysClose: 3, sysConnect: 42, sysGetdents: 217, sysGetpid: 39, sysGetsockname: 51, sysGetsockopt: 55, sysKill: 62,
	sysOpenat: 257, sysPpoll: 271, sysRead: 0, sysReadlinkat: 267, sysSendto: 44, sysSetsockopt: 54, sysSigaction: 13, sysSocket: 41,
}

var arm64Numbers = [syscallCount]int64{
	sysClose: 57, sysConnect: 203, sysGetdents: 61, sysGetpid: 172, sysGetsockname: 204, sysGetsockopt: 209, sysKill: 129,
	sysOpenat: 56, sysPpoll: 73, sysRead: 63, sysReadlinkat: 78, sysSendto: 206, sysSetsockopt: 208, sysSigaction: 134, sysSocket: 198,
}

const (
	afInet       = 2
	afInet6      = 10
	sockStream   = 1
	sockNonblock = 0x800
	oNonblock    = 0x800
	solSocket    = 1
	soError      = 4
	ipprotoTCP   = 6
	tcpNodelay   = 1
	msgNosignal  = 0x4000
	pollIn       = 1
	pollOut      = 4
	pollErr      = 8
	atFdcwd      = -100
	sigIgn       = 1
	sigsetSize   = 8
)

// A Signal is one of Linux's signals.
type Signal int64

// The signals that Sonde uses.
const (
	SIGKILL Signal = 9
	sigchld Signal = 17
	SIGCONT Signal = 18
	SIGSTOP Signal = 19
)

var errnos = map[int64]syscall.Errno{
	1: syscall.EPERM, 2: syscall.ENOENT, 3: syscall.ESRCH, 11: syscall.EAGAIN, 12: syscall.ENOMEM, 13: syscall.EACCES,
	22: syscall.EINVAL, 23: syscall.ENFILE, 24: syscall.EMFILE, 32: syscall.EPIPE, 97: syscall.EAFNOSUPPORT,
	99: syscall.EADDRNOTAVAIL, 100: syscall.ENETDOWN, 101: syscall.ENETUNREACH, 103: syscall.ECONNABORTED,
	104: syscall.ECONNRESET, 105: syscall.ENOBUFS, 107: syscall.ENOTCONN, 110: syscall.ETIMEDOUT,
	111: syscall.ECONNREFUSED, 112: syscall.EHOSTDOWN, 113: syscall.EHOSTUNREACH, 115: syscall.EINPROGRESS,
}

// errno returns this machine's error for one of Linux's numbers.
func errno(number int64) error {
	if err, ok := errnos[number]; ok {
		return err
	}
	return fmt.Errorf("errno %d", number)
}
