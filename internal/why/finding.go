package why

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/text"
)

// A Cause is why a container restarts or is not ready.
type Cause string

// The causes. docs/why.md says what each means.
const (
	SlowStart        Cause = "slow-start"
	Timeout          Cause = "timeout"
	HTTPStatus       Cause = "http-status"
	NotServing       Cause = "not-serving"
	ExecFailed       Cause = "exec-failed"
	LoopbackOnly     Cause = "loopback-only"
	WrongPort        Cause = "wrong-port"
	ProtocolMismatch Cause = "protocol-mismatch"
	UnknownPort      Cause = "unknown-port"
	ExecError        Cause = "exec-error"
	Crash            Cause = "crash"
	OOM              Cause = "oom"
	NotStarted       Cause = "not-started"
	DependencyDown   Cause = "dependency-down"
	StuckRollout     Cause = "stuck-rollout"
	NoEndpoints      Cause = "no-endpoints"
	Flapping         Cause = "flapping"
	HookFailed       Cause = "hook-failed"
	BlocksDrain      Cause = "blocks-drain"
	Unknown          Cause = "unknown"
)

// Causes lists every cause.
var Causes = []Cause{
	SlowStart, Timeout, HTTPStatus, NotServing, ExecFailed, LoopbackOnly, WrongPort, ProtocolMismatch, UnknownPort,
	ExecError, Crash, OOM, NotStarted, DependencyDown, StuckRollout, NoEndpoints, Flapping,
	HookFailed, BlocksDrain, Unknown,
}

// A State says how urgent a finding is.
type State string

// The states, with the most urgent first.
const (
	Failing State = "failing"
	// Latent trouble does harm at the next deploy or drain.
	Latent    State = "latent"
	Recovered State = "recovered"
)

func (s State) rank() int { return slices.Index([]State{Failing, Latent, Recovered}, s) }

// A Finding is about one container of one workload, or about a Service or a budget. Its text
// holds no secret that Sonde can recognise, but may hold control characters.
type Finding struct {
	// Workload is the top owner of the pods, or the Service, or the budget.
	Workload kube.Ref
	// Container is empty if the trouble is not one container's.
	Container string
	State     State
	// Pods names those that have the trouble. The evidence is from the first.
	Pods     []string
	Restarts int
	Diagnosis
	// Underlying is why a dependency is down, if that is another cause. Affected lists those that need it.
	Underlying Cause
	Affected   []Affected
	// Incident is nil for a finding that stands alone.
	Incident *Incident
	// Log is the end of the log of the instance that failed.
	Log        []string
	Suggestion *Suggestion
	// Test is the shell command for the drill that would have caught the trouble, or "".
	Test string

	// pod is the one that was looked into, or nil. The other fields are for forming incidents.
	pod             *corev1.Pod
	began           time.Time
	node, signature string
}

// Width returns how many containers of workloads are in trouble with the finding, or with its incident.
func (f *Finding) Width() int {
	if f.Incident != nil {
		return len(f.Incident.Findings)
	}
	return max(len(f.Affected), 1)
}

// Affected is a container of a workload that is in trouble because a dependency is down.
type Affected struct {
	Workload  kube.Ref
	Container string
	Pods      []string
	Restarts  int
	Effect    Effect
	Recovered bool
}

// An Effect is what the loss of a dependency does to a container.
type Effect string

// The effects.
const (
	KilledByLiveness Effect = "killed-by-liveness"
	KilledByStartup  Effect = "killed-by-startup"
	// MayBeKilled is for an end that looks like a probe's kill, when no event is left to tell.
	MayBeKilled Effect = "may-be-killed"
	Exits       Effect = "exits"
	Unready     Effect = "unready"
)

// A Diagnosis is a cause, and the grounds for it.
type Diagnosis struct {
	Cause Cause
	// Message says what happens and why, and Hint what to do.
	Message, Hint string
	Evidence      []string
	// Caveats say where the evidence is thin.
	Caveats []string
}

func (d *Diagnosis) addEvidence(format string, args ...any) {
	d.Evidence = append(d.Evidence, fmt.Sprintf(format, args...))
}

func (d *Diagnosis) addCaveat(format string, args ...any) {
	d.Caveats = append(d.Caveats, fmt.Sprintf(format, args...))
}

// A Suggestion is a change of settings that should cure the trouble.
type Suggestion struct {
	*fix.Suggestion
	// Patch is empty if the workload cannot be patched.
	Patch fix.Patch
	// Command is the shell command that applies the patch.
	Command string
}

// age writes a time in the past or a lifetime, in its largest useful unit.
func age(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return "less than 1 s"
	case d < 2*time.Minute:
		return text.Seconds(d.Truncate(time.Second))
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}
