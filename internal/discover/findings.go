// Package discover runs an app that has no probes, and finds its ports and the
// checks that probes could use.
package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A Protocol is what a port speaks.
type Protocol string

// The protocols, spelt as the usual names of ports. TCP stands for any other.
const (
	TCP   Protocol = "tcp"
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
	GRPC  Protocol = "grpc"
)

// A Port is one that the kubelet can reach.
type Port struct {
	Number   int32
	Protocol Protocol
	// Declared is true if the manifest, the image or the Compose file names it.
	Declared bool
	// CatchAll is true if a path that cannot exist passes an HTTP probe.
	CatchAll bool
}

// A Role is what a check is meant to say, going by its name or its source.
type Role uint8

// The roles.
const (
	Live      Role = iota // a path such as /livez
	Ready                 // a path such as /readyz
	Declared              // the URL in the app's own health check
	General               // a path such as /healthz, or gRPC health
	Aggregate             // a path that, by design, includes the app's dependencies
	Command               // the command of the app's own health check
	Root                  // the path /
	Connect               // an open port
)

// An Outage is what happened to a check while the app's dependencies were away.
type Outage uint8

// The outcomes of an outage.
const (
	NotTried Outage = iota
	Survived
	Failed
)

// A Check is a handler that a probe could use, and what was seen of it.
type Check struct {
	// Handler gives its port by number.
	Handler corev1.ProbeHandler
	Role    Role
	// Port is nil for a command.
	Port *Port
	// Source names the health check that it comes from, if the app declares it.
	Source string
	// Failure is the last failure of a check that never passed, and otherwise empty.
	Failure string
	// PassedAfter is the time from the container's start to the first pass.
	PassedAfter time.Duration
	// Slowest is the longest time that a passing attempt took.
	Slowest time.Duration
	Outage  Outage

	// unavailableUntil is when it last got the status 503, from the container's start.
	unavailableUntil time.Duration
}

// String names the check for people.
func (c *Check) String() string {
	switch h := c.Handler; {
	case h.HTTPGet != nil:
		return fmt.Sprintf("GET %s on port %d", h.HTTPGet.Path, c.Port.Number)
	case h.GRPC != nil && h.GRPC.Service != nil:
		return fmt.Sprintf("gRPC health of %q on port %d", *h.GRPC.Service, c.Port.Number)
	case h.GRPC != nil:
		return fmt.Sprintf("gRPC health on port %d", c.Port.Number)
	case h.Exec != nil:
		return "the command of " + c.Source
	}
	return fmt.Sprintf("a connection to port %d", c.Port.Number)
}

// Timeout returns a probe timeout that leaves the check room on a busy node.
func (c *Check) Timeout() time.Duration {
	least := 3 * time.Second
	if c.Role == Command { // starting a process is slow under a CPU limit
		least = 5 * time.Second
	}
	return max(least, (4*c.Slowest + time.Second - 1).Truncate(time.Second))
}

// Findings are what one run of a container showed.
type Findings struct {
	// Ports has the declared ones first, and the main port before all.
	Ports []*Port
	// Checks holds at least one that passed.
	Checks []*Check
	// Dependencies are the names of those that were taken away.
	Dependencies []string
}

// Liveness returns the best check for a liveness probe, or nil if each one failed
// with a dependency. A restart cannot repair a dependency.
func (f *Findings) Liveness() *Check {
	return first(slices.DeleteFunc(f.livenessCandidates(), func(c *Check) bool {
		return c.Outage == Failed || (c.Role == Aggregate && c.Outage != Survived)
	}))
}

func (f *Findings) livenessCandidates() []*Check {
	// A reply to GET / needs the server, and a command may not.
	return slices.DeleteFunc(f.ranked(Live, Declared, General, Aggregate, Root, Command, Connect), (*Check).neverPassed)
}

// Readiness returns the best check for a readiness probe. It may be one that never
// passed: the app said that it was not ready, and another check would hide that.
func (f *Findings) Readiness() *Check {
	best := first(slices.DeleteFunc(f.ranked(Ready, Declared, General, Aggregate, Command, Live, Root, Connect), func(c *Check) bool {
		return c.neverPassed() && (c.Role == Command || c.Role == Root)
	}))
	// A check that passed while the app still refused requests would send traffic too early.
	if root := first(f.ranked(Root)); root != nil && !root.neverPassed() && !best.neverPassed() && best.PassedAfter+retryPause < root.unavailableUntil {
		return root
	}
	return best
}

func (c *Check) neverPassed() bool { return c.Failure != "" }

// ranked returns the checks that have one of the roles, in that order, and then by port.
func (f *Findings) ranked(roles ...Role) []*Check {
	checks := slices.DeleteFunc(slices.Clone(f.Checks), func(c *Check) bool {
		// That a side port is open says nothing about the main one.
		return !slices.Contains(roles, c.Role) || (c.Role >= Root && c.Port != f.Ports[0])
	})
	slices.SortStableFunc(checks, func(a, b *Check) int {
		return cmp.Or(slices.Index(roles, a.Role)-slices.Index(roles, b.Role), slices.Index(f.Ports, a.Port)-slices.Index(f.Ports, b.Port))
	})
	return checks
}

func first(checks []*Check) *Check {
	if len(checks) == 0 {
		return nil
	}
	return checks[0]
}

// HasSpringHealth reports whether Spring Boot's /actuator/health answered.
func (f *Findings) HasSpringHealth() bool {
	return slices.ContainsFunc(f.Checks, func(c *Check) bool {
		return c.Role == Aggregate && strings.HasPrefix(c.Handler.HTTPGet.Path, "/actuator/")
	})
}
