// Package startup sets up the Go runtime for a process that lives a few milliseconds.
//
// These settings are too late in main, because initialising the other packages is a
// third of a check. Go initialises a package once its imports are ready, so this one
// imports only runtime.
package startup

import "runtime"

// DefaultProcs is the GOMAXPROCS that the runtime chose, or read from the environment.
//
// A probe mostly waits, so more than one thread would only slow the start, and use
// memory on a large node.
var DefaultProcs = runtime.GOMAXPROCS(1)

func init() {
	// Nothing reads the heap profile, and its first sample allocates a large table.
	runtime.MemProfileRate = 0
	growStack(false)
}

// growStack makes the main goroutine's stack large enough for a whole check, in one step
// and while it is nearly empty. Otherwise the runtime doubles it several times, and each time
// reads the binary's tables for every function on it.
//
// The runtime makes room for a function's frame when it is called, so the frame need not be used.
//
//go:noinline
func growStack(use bool) {
	if use {
		var frame [56 << 10]byte
		keep(&frame)
	}
}

//go:noinline
func keep(*[56 << 10]byte) {}
