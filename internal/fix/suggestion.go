package fix

import "github.com/sonde/sonde/health"

// A Field is a setting of a probe, as a manifest spells it.
type Field string

// The fields that suggestions set.
const (
	InitialDelay     Field = "initialDelaySeconds"
	Timeout          Field = "timeoutSeconds"
	Period           Field = "periodSeconds"
	FailureThreshold Field = "failureThreshold"
	Grace            Field = "terminationGracePeriodSeconds"
)

// A Change gives one field of one probe a value.
type Change struct {
	Probe health.Kind
	Field Field
	// From is the value in force before, or 0 if there was none.
	From, To int32
}

// A Suggestion is a change to a container's probes. None makes a probe fail sooner.
type Suggestion struct {
	Container string
	Summary   string
	// Evidence gives the measurement behind the values, and the margin on it.
	Evidence string
	// NewStartup adds a startup probe that has the liveness probe's handler.
	NewStartup bool
	Changes    []Change
}
