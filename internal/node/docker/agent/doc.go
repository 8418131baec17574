// Package agent makes system calls inside a container engine of which only the
// socket is reachable.
//
// Sonde needs a process of its own there: to hold a pod's network namespace, to
// open the connections of probes, and to see and signal processes. Nothing that
// is at hand will do. An image may be empty, and there may be no registry.
// Sonde's own binary may be for macOS, or linked dynamically. A published port
// accepts connections that the app would refuse, and an exec for each attempt
// takes much of a one-second timeout.
//
// So the agent is a Linux program of some forty instructions that reads a system
// call from its standard input, makes it, and writes the result. All logic stays
// in this package, in Go, where it is tested without an engine. An embedded Go
// program would be more usual, but it means committing a megabyte of binaries
// that nobody can review and that only one toolchain reproduces. Here the source
// is in asm/, the code is a few lines of hex, and a test holds one to the other.
//
// The agent can do only what its container may, it obeys only the stream that
// started it, and it exits when that stream closes.
//
// # Protocol
//
// Words are 64 bits, little-endian. A request is nine words and then the input:
//
//	number, six arguments, input length, output length
//
// The input is put in a buffer at a fixed address, which arguments can point
// into. The reply is the call's result in one word, and then the output from the
// start of that buffer. An output length of -1 stands for the result, or 0 if
// that is negative. Replies come in the order of the requests.
package agent

//go:generate go test -run TestCodeMatchesSource -update
