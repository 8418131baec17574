// Package spawn runs commands on this host so that nothing they start outlives
// them, or us.
//
// Each command runs under a shim: this same program, started again under another
// name. The shim stands in for a container's PID namespace. On Linux it is a
// subreaper, so even a daemon that called setsid stays below it. It kills and
// reaps everything below it when the command ends, or when its pipe from us
// closes, which the kernel sees to even if we die by SIGKILL.
package spawn
