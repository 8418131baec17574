package drill

import (
	"cmp"
	"context"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/node"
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
	Jobs    int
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
	o.Starts, o.Watch = cmp.Or(o.Starts, DefaultStarts), cmp.Or(o.Watch, DefaultWatch)
	o.RecoverLimit, o.ShutdownLimit = cmp.Or(o.RecoverLimit, DefaultRecoverLimit), cmp.Or(o.ShutdownLimit, DefaultShutdownLimit)
	o.EndpointLag = cmp.Or(o.EndpointLag, new(DefaultEndpointLag))
	if o.Jobs == 0 && o.Load == "" { // several loads at once would measure this machine
		o.Jobs = DefaultJobs
	}
	o.Jobs = max(o.Jobs, 1)
	return o
}

// A Fault is what happens to one dependency in an outage.
type Fault struct {
	Dependency string
	node.Fault
}

// A Target is where the pod under test runs.
type Target interface {
	Traits() node.Traits
	// NewPod returns a new sandbox, with empty volumes.
	NewPod(ctx context.Context) (Pod, error)
	// Dependencies names those that run.
	Dependencies() []string
	// DependencyTrouble returns an error if a dependency was itself unready or
	// restarted after that time.
	DependencyTrouble(since time.Time) error
	// Missing returns an error if a dependency could not run here, and a hint about
	// what else the app may need and was not started.
	Missing() (hint string, err error)
}

// A Pod is the sandbox of one pod, and its way to its dependencies.
type Pod struct {
	node.Sandbox
	// SetFault changes how this pod alone sees a dependency.
	SetFault func(ctx context.Context, dependency string, fault node.Fault) error
	// Remove closes the sandbox, and the way to the dependencies.
	Remove func() error
}

// Progress is news of a drill. One field besides Drill is set.
type Progress struct {
	Drill Name
	// Step is what the drill does from now on.
	Step string
	// News is the latest from the current step.
	News string
	// Cause says why a probe does not pass, as soon as that is known.
	Cause string
	// Done is true when the drill has ended.
	Done bool
}
