package why

import (
	"fmt"
	"time"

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
	Unknown          Cause = "unknown"
)

// A Report is the result of [Investigate].
type Report struct {
	Findings []*Finding
	// Pods is how many pods were looked at.
	Pods int
	// Starting names the workloads that have pods that are too young to judge.
	Starting []kube.Ref
	// OldFailures is how many pods have restarted or failed, and have no finding
	// because that was longer ago than [Options.Since], or was routine.
	OldFailures int
	// Incomplete is true if the events are missing. Some troubles show nowhere else.
	Incomplete bool
	// Warnings say what could not be read.
	Warnings []error
}

// A Finding is about one container of one workload. Its text holds no secret that
// Sonde can recognise, but may hold control characters.
type Finding struct {
	// Workload is the top owner of the pods.
	Workload kube.Ref
	// Container is empty if the trouble is the whole pod's.
	Container string
	// Pods names those that have the trouble. The evidence is from the first.
	Pods     []string
	Restarts int
	Diagnosis
	// Log is the end of the log of the instance that failed.
	Log        []string
	Suggestion *Suggestion
	// Test is the shell command that runs the workload through sonde test.
	Test string
}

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
