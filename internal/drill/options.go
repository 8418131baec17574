// Package drill says what the drills of sonde test are about: their options, the
// workload under test, and their results. The work is in the packages below it:
//
//	scenario  acts on a back end, such as backend/local, and gives records
//	record    is what a scenario saw, as plain data
//	judge     turns records into results, and does nothing else
//	runner    lists the drills, and runs them
package drill

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/node"
)

// A Name is a drill.
type Name string

// The drills.
const (
	Start    Name = "start"
	Latency  Name = "latency"
	Hang     Name = "hang"
	Outage   Name = "outage"
	Shutdown Name = "shutdown"
	Rollout  Name = "rollout"
	Drain    Name = "drain"
)

// The defaults of [Options].
const (
	DefaultStarts        = 3
	DefaultJobs          = 8
	DefaultWatch         = 20 * time.Second
	DefaultHangFor       = 45 * time.Second
	DefaultOutageFor     = 45 * time.Second
	DefaultRecoverLimit  = 30 * time.Second
	DefaultShutdownLimit = 2 * time.Minute
	DefaultEndpointLag   = 2 * time.Second
)

// Options say which drills run, and for how long. A zero value means the default.
type Options struct {
	// Drills are those that the user named; nil runs all. A drill that is named
	// also runs where it would be skipped, such as rollout under Recreate.
	Drills []Name
	// Starts is the number of timed cold starts.
	Starts int
	// Jobs is how many pods may run at a time, where each has its own address.
	Jobs int
	// Pool also bounds them, together with the pods of other workloads. By default there is no such bound.
	Pool    *Pool
	Traffic traffic.Options
	// Load, OutageBegin and OutageEnd are the user's shell commands, or empty.
	Load, OutageBegin, OutageEnd string
	// Faults replace the outages that are tried by default.
	Faults []Fault

	// StartLimit bounds each start. By default it follows from the start budget.
	StartLimit time.Duration
	// Watch is the least time for which the pod is watched after it is Ready.
	Watch time.Duration
	// LoadFor bounds the load in each drill. By default it lasts as long as the drill.
	LoadFor time.Duration
	// HangFor bounds the freeze, and OutageFor is the length of an outage. Their
	// defaults grow for a probe that checks the age of a heartbeat.
	HangFor, OutageFor time.Duration
	// RecoverLimit is how soon after an outage the app must work again.
	RecoverLimit  time.Duration
	ShutdownLimit time.Duration
	// EndpointLag is how long new connections still reach a pod after its deletion.
	// Nil means the default, since zero is a choice.
	EndpointLag *time.Duration

	// Compiles is true if the app's command builds it first, as go run does.
	Compiles bool
	// Diagnose allows a few extra requests, to say why a probe does not pass.
	Diagnose bool
	// Progress, if set, is told what is going on, from any goroutine.
	Progress func(Progress)
}

func (o Options) withDefaults() Options {
	o.Watch = cmp.Or(o.Watch, DefaultWatch)
	o.RecoverLimit = cmp.Or(o.RecoverLimit, DefaultRecoverLimit)
	o.ShutdownLimit = cmp.Or(o.ShutdownLimit, DefaultShutdownLimit)
	o.EndpointLag = cmp.Or(o.EndpointLag, new(DefaultEndpointLag))
	if o.Jobs == 0 && o.Load == "" { // several loads at once would measure this machine
		o.Jobs = DefaultJobs
	}
	o.Jobs = max(o.Jobs, 1)
	o.Pool = cmp.Or(o.Pool, NewPool(math.MaxInt64, 0))
	return o
}

// Names reports whether the user asked for the drill by name.
func (o Options) Names(drill Name) bool { return slices.Contains(o.Drills, drill) }

// Selects reports whether the drill may run.
func (o Options) Selects(drill Name) bool { return o.Drills == nil || o.Names(drill) }

// A Fault is what happens to one dependency in an outage.
type Fault struct {
	Dependency string
	Fault      node.Fault
}

// An Environment is what a back end can do and see, and what runs beside the pod.
type Environment struct {
	// Image is true if the app runs from its image, with its limits.
	Image bool
	// OwnCommand is false if the user put another command in the place of the container's.
	OwnCommand bool
	// SideBySide is true if several pods of the workload can run at the same time.
	SideBySide bool
	// Attempts is true if the back end sees each probe attempt, also those that pass.
	// Otherwise it sees only the failures that the kubelet reports, and its own attempts.
	Attempts bool
	// Cluster is true if the whole app runs, under real controllers. Upgrade is true
	// if a rollout there starts from an earlier version.
	Cluster, Upgrade bool `json:",omitzero"`

	// Dependencies names those that run.
	Dependencies []string
	// Indirect names those that run only because another dependency needs them, so the app need not use them.
	Indirect []string `json:",omitzero"`
	// Headless names those that come back on a new address after they were down.
	Headless []string
	// Ephemeral names those that come back without their data after a cluster has removed them.
	Ephemeral []string `json:",omitzero"`
	// StartHint names what else the app may need to start, such as a Job that was not run.
	StartHint string
}

// Progress is news of a drill. One field besides Drill is set.
type Progress struct {
	Drill Name
	// Step is what the drill does from now on.
	Step string
	// News is the latest from the current step.
	News string
	// Note is worth keeping on the screen: the requests that were found, or why a probe will never pass.
	Note string
	// Done is true when the drill has ended.
	Done bool
}

// DNSTTL is how long clients may keep an answer of CoreDNS, as kubeadm sets it up.
const DNSTTL = 30 * time.Second
