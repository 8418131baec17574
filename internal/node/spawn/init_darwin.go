package spawn

import "syscall"

// trace reports false: only on Linux can a process be made to act like a container's PID 1.
func trace(int) bool { return false }

func resume(int, syscall.WaitStatus, syscall.Signal) {}
