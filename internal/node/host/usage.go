//go:build unix

package host

import (
	"context"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
)

// Usage implements [node.Meter].
func (s *Sandbox) Usage(context.Context) (usage node.Usage, err error) {
	for _, inst := range s.all() {
		processes, _ := inst.processes() // one that has ended uses nothing
		for _, p := range processes {
			usage.Pod += proc.CPUTime(p.PID)
		}
	}
	usage.Machine, err = proc.ThisMachine()
	return usage, err
}
