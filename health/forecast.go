package health

import (
	"math"
	"time"
)

// MinGrace is the least time between the stop signal and SIGKILL, whatever the
// grace period, like minimumGracePeriodInSeconds in pkg/kubelet/kuberuntime.
const MinGrace = 2 * time.Second

// A Range is the earliest and the latest that something happens, over every
// phase of the kubelet's tickers. Times too long for a Duration are its maximum.
type Range struct {
	Min, Max time.Duration
}

// A Plan is everything that decides a container's timings. Probers are not used.
type Plan struct {
	Checks Checks
	// Grace is the grace period of a kill by the liveness probe.
	Grace time.Duration
	// PreStop is how long the preStop hook takes; zero if there is none.
	PreStop Range
	// NoRestart is true if the restart policy is Never.
	NoRestart bool
}

// A Forecast is what a Plan means for the first instance of a container. A nil
// range means that no probe has that effect.
type Forecast struct {
	// StartBudget runs from container start to the decision to kill, if every
	// attempt fails at once. Only its Min is guaranteed to a slow starter.
	StartBudget *Range
	// ReadyAfter runs from the app becoming healthy to Ready, once the initial
	// delay is over.
	ReadyAfter *Range
	// UnreadyAfter and KillAfter run from a running app turning bad to NotReady,
	// and to the decision to kill. Max has every attempt time out.
	UnreadyAfter, KillAfter *Range
	// RestartAfter runs from the same moment to the new instance. Min has the
	// app exit at once, and Max uses the whole grace period.
	RestartAfter *Range
	// FirstProbe runs from container start to each probe's first attempt.
	FirstProbe map[Kind]Range
	// AttemptsPerHour is each probe's rate in the first hour that it is active.
	// A startup probe is done after FailureThreshold attempts at most.
	AttemptsPerHour map[Kind]float64
}

// Forecast works out the timings.
func (p Plan) Forecast() Forecast {
	f := Forecast{FirstProbe: map[Kind]Range{}, AttemptsPerHour: map[Kind]float64{}}
	var started Range // when the other probes may begin
	if p.Checks.Startup != nil {
		c := p.Checks.Startup.WithDefaults()
		f.StartBudget = c.startBudget()
		f.ReadyAfter = &Range{Max: c.Period}
		f.FirstProbe[Startup] = Range{c.InitialDelay, sum(c.InitialDelay, c.Period)}
		f.AttemptsPerHour[Startup] = min(c.perHour(), float64(c.FailureThreshold))
		started = Range{c.InitialDelay, f.StartBudget.Max}
	}
	if p.Checks.Liveness != nil {
		c := p.Checks.Liveness.WithDefaults()
		if f.StartBudget == nil {
			f.StartBudget = c.startBudget()
		}
		f.KillAfter = c.failAfter()
		if !p.NoRestart {
			stop := p.stopTime()
			f.RestartAfter = &Range{sum(f.KillAfter.Min, stop.Min), sum(f.KillAfter.Max, stop.Max)}
		}
		f.FirstProbe[Liveness] = Range{max(c.InitialDelay, started.Min), sum(max(c.InitialDelay, started.Max), c.Period)}
		f.AttemptsPerHour[Liveness] = c.perHour()
	}
	if p.Checks.Readiness != nil {
		c := p.Checks.Readiness.WithDefaults()
		// Readiness gets an extra attempt as soon as the startup probe passes.
		firstPass := c.Period
		if f.ReadyAfter != nil {
			firstPass = max(firstPass, f.ReadyAfter.Max)
		}
		rest := times(c.SuccessThreshold-1, c.Period)
		f.ReadyAfter = &Range{rest, sum(firstPass, rest)}
		f.UnreadyAfter = c.failAfter()
		f.FirstProbe[Readiness] = Range{max(c.InitialDelay, started.Min), max(sum(c.InitialDelay, c.Period), started.Max)}
		f.AttemptsPerHour[Readiness] = c.perHour()
	}
	return f
}

// stopTime runs from the decision to kill to the end of the instance.
func (p Plan) stopTime() Range {
	grace := max(p.Grace, 0)
	hook := Range{min(p.PreStop.Min, grace), min(p.PreStop.Max, grace)}
	return Range{hook.Min, max(grace, sum(hook.Max, MinGrace))}
}

// startBudget: the first attempt falls anywhere in the period after the delay,
// and the kill comes with attempt number FailureThreshold.
func (c Check) startBudget() *Range {
	least := sum(c.InitialDelay, times(c.FailureThreshold-1, c.Period))
	return &Range{least, sum(least, c.Period)}
}

// failAfter: an attempt that outlasts the period is followed by the next at once.
func (c Check) failAfter() *Range {
	return &Range{
		Min: times(c.FailureThreshold-1, c.Period),
		Max: sum(sum(c.Period, times(c.FailureThreshold-1, max(c.Period, c.Timeout))), c.Timeout),
	}
}

func (c Check) perHour() float64 { return float64(time.Hour) / float64(c.Period) }

// sum and times saturate: the API server accepts any two 32-bit numbers, and
// their product in nanoseconds overflows.
func sum(a, b time.Duration) time.Duration {
	if a > math.MaxInt64-b {
		return math.MaxInt64
	}
	return a + b
}

func times(n int, d time.Duration) time.Duration {
	if n > 0 && d > math.MaxInt64/time.Duration(n) {
		return math.MaxInt64
	}
	return time.Duration(n) * d
}
