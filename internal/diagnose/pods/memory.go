package pods

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/pod"
)

const exitKilled = 128 + 9

func (c *container) memoryLimit() *resource.Quantity {
	limit := c.spec.Resources.Limits.Memory()
	if limit.IsZero() && c.pod.Resources != nil {
		return c.pod.Resources.Limits.Memory()
	}
	return limit
}

// probablyOutOfMemory interprets the exit code of a process that Sonde did not kill.
// No engine marks an exec probe as OOMKilled. Podman, and sometimes Docker on
// cgroup v1, do not mark a container either.
func (c *container) probablyOutOfMemory(exitCode int) bool {
	return exitCode == exitKilled && c.place == diagnose.InImage && !c.memoryLimit().IsZero()
}

// probeKilledJustBefore returns the probe whose command was killed together with the
// container, or 0. The engine may report the command's end first.
func (c *evidence) probeKilledJustBefore(exit pod.Event) health.Kind {
	const together = 2 * time.Second
	for _, a := range c.latest {
		if a.Attempt != nil && c.handler(a.Kind).Exec != nil && a.Result.Code == exitKilled && exit.Time.Sub(a.Began.Add(a.Elapsed)) < together {
			return a.Kind
		}
	}
	return 0
}

// explainOutOfMemory explains an exit. running is the exec probe that ran then, or 0.
func (c *container) explainOutOfMemory(exit *pod.Exit, running health.Kind) diagnose.Finding {
	switch {
	case c.memoryLimit().IsZero():
	case running != 0:
		return c.probeOutOfMemory(running)
	case !exit.OOMKilled:
		return diagnose.Finding{
			Cause: "the container probably went past its memory limit",
			Hint: fmt.Sprintf("exit 137 is SIGKILL, which Sonde did not send, so the container probably went past its memory limit of %s; "+
				"raise resources.limits.memory, or make the app use less", c.memoryLimit()),
		}
	}
	return diagnose.Finding{}
}

func (c *container) probeOutOfMemory(kind health.Kind) diagnose.Finding {
	return diagnose.Finding{
		Cause: fmt.Sprintf("the %s probe probably takes the container past its memory limit", kind),
		Hint: fmt.Sprintf("the %s probe's command was killed while it ran, so it probably takes the container past its memory limit of %s, "+
			"which it shares with the app; use a lighter check, such as httpGet or the age of a heartbeat file, or raise resources.limits.memory", kind, c.memoryLimit()),
	}
}
