// Package onethread sets GOMAXPROCS to 1 before other packages are initialised.
//
// A probe mostly waits, so more threads would only slow the start, and use memory
// on a large node. Setting it in main is too late: by then the runtime has woken
// other threads and filled their caches, which costs about 7% of a whole check.
//
// Go initialises a package once its imports are ready, so this one imports only runtime.
package onethread

import "runtime"

// Previous is the value that the runtime chose, or read from GOMAXPROCS.
var Previous = runtime.GOMAXPROCS(1)

func init() {
	// Nothing reads the heap profile, and its first sample allocates a large table.
	runtime.MemProfileRate = 0
}
