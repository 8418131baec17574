//go:build unix

package spawn

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/proc"
)

// ReapOrphans does the duty of PID 1 until ctx ends, and nothing in any other
// process. Shims reap all that we start; this is for the orphans of docker exec
// and the like. It takes only zombies that have lain for a whole round, because
// a wait for any child would steal exit codes from os/exec.
func ReapOrphans(ctx context.Context) {
	if os.Getpid() != 1 {
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var before map[int]bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		all, _ := proc.All() // the next round tries again
		now := map[int]bool{}
		for _, p := range all {
			if now[p.PID] = p.Zombie && p.Parent == 1; now[p.PID] && before[p.PID] {
				_, _ = syscall.Wait4(p.PID, nil, syscall.WNOHANG, nil)
			}
		}
		before = now
	}
}
