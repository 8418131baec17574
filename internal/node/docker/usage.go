package docker

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node"
)

// Usage implements [node.Meter]. The machine is the engine's, which may be a virtual one.
func (s *Sandbox) Usage(ctx context.Context) (usage node.Usage, err error) {
	s.mu.Lock()
	instances := slices.Collect(maps.Values(s.instances))
	s.mu.Unlock()
	for _, i := range instances {
		// A container that has ended has no figures, and uses nothing.
		if result, err := s.engine.ContainerStats(ctx, i.id, client.ContainerStatsOptions{}); err == nil {
			var stats container.StatsResponse
			_ = json.NewDecoder(result.Body).Decode(&stats)
			_ = result.Body.Close()
			usage.Pod += time.Duration(stats.CPUStats.CPUUsage.TotalUsage)
		}
	}
	usage.Machine, err = s.pause.Machine()
	return usage, err
}
