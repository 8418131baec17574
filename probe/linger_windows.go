package probe

import "syscall"

// linger sets SO_LINGER to one second and ignores a refusal, as ProbeDialer in
// pkg/probe does.
func linger(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) {
		_ = syscall.SetsockoptLinger(syscall.Handle(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 1})
	})
}
