package judge

import (
	"slices"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
)

// canBeExplained lists the failures that can come of something that the app lacks.
var canBeExplained = []drill.Reason{
	drill.Crashed, drill.StartStuck, drill.HookFailed, drill.ProbeNeverPasses, drill.ProbeKeepsFailing,
	drill.KilledByProbe, drill.TurnedUnready, drill.SlowStart, drill.EarlyStartupProbe, drill.SlowProbe,
	drill.PortUnserved, drill.RestartedInOutage, drill.CrashedInOutage, drill.NoRecovery, drill.RequestsLost,
	drill.NeedsSIGKILL, drill.ProgressDeadlineExceeded, drill.ClaimHeld, drill.NewPodNotReady,
}

// excuse takes back a failure that was seen while something other than the app was
// in trouble. What the manifest proves is added afterwards, and stands.
func excuse(r *drill.Result, p *record.Pod) {
	switch {
	case r.Outcome != drill.Fail:
	case p.Doubts.Has(record.NoMemory):
		takeBack(r, drill.MachineOutOfMemory, "the machine had less memory free than the container may use",
			"give the engine more memory, or the container a memory limit that fits in it")
	case p.Doubts.Has(record.Busy):
		takeBack(r, drill.MachineBusy, "other programs kept this machine's processors busy in each try",
			"run it again on a quieter machine")
	case p.DependencyTrouble != "" && slices.Contains(canBeExplained, r.Reason):
		takeBack(r, drill.DependencyUnwell, p.DependencyTrouble, "")
	}
}

// excuseMissing takes back the failure of an app that lacks something here.
func excuseMissing(all *record.Set, r *drill.Result) {
	switch missing, hints := all.Missing(), r.Hints; {
	case missing == nil || r.Outcome != drill.Fail || !slices.Contains(canBeExplained, r.Reason):
	case missing.Need > record.Possible:
		takeBack(r, missing.Reason, missing.Cause, missing.Hint)
		r.Settings = missing.Settings
	case !all.Starts.Last().Passed():
		takeBack(r, missing.Reason, missing.Cause, missing.Hint)
		r.Settings = missing.Settings
		r.Hint(hints...) // they may have the real cause
	}
}

// ForWholeApp returns the result of a judge, unless a part of the app certainly cannot work here.
// Then no pass would be true of the whole app, and no further pod needs to run.
func ForWholeApp(all *record.Set, r *drill.Result) *drill.Result {
	missing := all.Missing()
	certain := missing != nil && (missing.Need == record.Certain || (missing.OfCluster() && !all.Starts.Last().Passed()))
	if !certain || r.Outcome == drill.Skipped || r.Reason == missing.Reason {
		return r
	}
	if r.Outcome == drill.Fail && !slices.Contains(canBeExplained, r.Reason) {
		return r
	}
	unjudged := &drill.Result{Drill: r.Drill, Container: r.Container, Measurements: r.Measurements,
		Settings: missing.Settings}
	unjudged.Conclude(drill.Unjudged, missing.Reason, "%s", missing.Cause)
	unjudged.Hint(missing.Hint)
	return unjudged
}

func takeBack(r *drill.Result, reason drill.Reason, cause, hint string) {
	r.Conclude(drill.Unjudged, reason, "%s, so the app cannot be blamed for this: %s", cause, r.Message)
	r.Suggestion, r.Hints, r.Computed, r.Settings = nil, nil, "", nil
	r.Hint(hint)
}
