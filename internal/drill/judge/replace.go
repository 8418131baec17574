package judge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// RolloutInCluster judges whether the controller replaces every pod, and no request is lost.
func RolloutInCluster(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Rollout, c)
	switch w, downtime := s.Spec.Workload, s.PlannedDowntime(); {
	case w.Kind == "Pod" || w.Kind == "ReplicaSet" || w.Kind == "ReplicationController":
		r.Conclude(drill.Skipped, drill.NotRolledOut, "a %s is not rolled out", w.Kind)
	case w.Controller.Strategy == manifest.OnDelete:
		r.Conclude(drill.Skipped, drill.NotRolledOut, "with the strategy OnDelete, the controller replaces no pod")
	case downtime != "" && !s.Options.Names(drill.Rollout) && !s.Env.Upgrade:
		r.Conclude(drill.Skipped, drill.PlannedDowntime,
			"%s, so downtime is by design; name rollout in --drills to run it anyway", downtime)
	// An upgrade starts from the earlier version, so it also shows what a version that does not start would do.
	case (!s.Env.Upgrade && !started(s, all.Starts, r, health.Readiness)) || all.Rollouts == nil:
	default:
		j := replacements{s, all, all.Rollouts, r, "a deploy"}
		if s.Env.Upgrade {
			j.what = "the upgrade"
		}
		r.Measurements["rollouts"] = float64(len(all.Rollouts))
		r.Measure("%s of %s", text.Count(len(all.Rollouts), "rollout"), text.Count(all.Rollouts.Last().Pods, "replica"))
		j.judge()
		judgeServices(s, r)
		judgeSinglePodClaim(s, r)
	}
	return r
}

// Drain judges whether each pod can be evicted, and no request is lost.
func Drain(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Drain, c)
	switch kind := s.Spec.Workload.Kind; {
	case !s.Env.Cluster:
		r.Conclude(drill.Skipped, drill.Unsupported, "only a cluster can evict a pod: add --context NAME")
	case kind == "DaemonSet":
		r.Conclude(drill.Skipped, drill.NotRolledOut, "a drain leaves the pods of a DaemonSet alone")
	case kind == "Pod":
		r.Conclude(drill.Skipped, drill.NotRolledOut, "no controller replaces a bare Pod after an eviction")
	case !started(s, all.Starts, r, health.Readiness) || all.Drain == nil:
	default:
		r.Measure("%d of %s evicted and replaced", all.Drain.Replaced, text.Count(all.Drain.Pods, "pod"))
		replacements{s, all, record.Replacements{all.Drain}, r, "a drain"}.judge()
		switch budgets := workload.Budgets(s.Spec.Set, s.Spec.Workload); {
		case r.Outcome != drill.Pass:
		case all.Drain.Pods == 1:
			r.Hint("with one replica, nothing serves from the eviction until the new pod is Ready")
		case budgets == nil:
			r.Hint("Sonde waited for each new pod, and with no PodDisruptionBudget a real drain does not")
		}
	}
	return r
}

// replacements judges the samples of a rollout or a drain.
type replacements struct {
	subject *drill.Subject
	records *record.Set
	samples record.Replacements
	result  *drill.Result
	// what names the event in a message.
	what string
}

func (j replacements) judge() {
	s, r, last := j.subject, j.result, j.samples.Last()
	if last.From.IsZero() && last.Obstacle == nil {
		r.Measured = ""
		steady(last.Traffic.Pod, r)
		return
	}
	requests, lost := j.samples.Requests(), j.samples.Lost(s)
	if alone := j.alone(); j.samples.OnlyRaced(s) && alone != nil && alone.Reason != drill.RequestsLost {
		lost = nil
		defer r.Hint("one request was cut off on a reused connection; that did not come again, " +
			"so it probably met the close of an idle connection, which no server can avoid")
	}
	j.describe(requests, lost)
	j.unfinished(last)
	switch failure := last.Traffic.Pod.LoadFailure; {
	case len(lost) > 0:
		r.Fail(drill.RequestsLost, "%s loses requests, %d of %d here: %s", j.what, lost.Count(), requests.Count(),
			lost.Endings())
		j.explain()
	case !r.Open():
	case failure != nil:
		r.Conclude(drill.Unjudged, drill.CommandFailed, "%s", failure)
		r.Output = failure.Output
	case len(requests) == 0:
		r.Conclude(drill.Pass, drill.PodsReplaced,
			"%s replaces every pod, and each new one turns Ready; no requests were tried", j.what)
	default:
		judgeEvidence(s, r, &record.Pod{Requests: requests, Missing: last.Traffic.Pod.Missing}, j.what)
		rollout{s, last.Traffic, s.Server(), r}.qualify()
	}
	if end := last.Traffic.Pod.Events.Since(last.From).End(); end != nil && last.Done {
		r.Hintf("meanwhile, %s", end)
	}
	if r.Reason == drill.NewPodNotReady || r.Reason == drill.HookFailed {
		excuseMissing(j.records, r)
	}
	excuse(r, last.Traffic.Pod)
}

// unfinished concludes the result if some pod was not replaced.
func (j replacements) unfinished(sample *record.Replacement) {
	s, r := j.subject, j.result
	switch {
	case sample.Done:
	case sample.Obstacle != nil:
		r.Conclude(drill.Unjudged, sample.Obstacle.Reason, "%s", sample.Obstacle.Cause)
		r.Hint(sample.Obstacle.Hint)
	case sample.Hook != nil:
		r.Fail(drill.HookFailed, "%s", sample.Hook.Message)
		r.Output = sample.Hook.Output
	case sample.Stuck != nil:
		j.stuck(sample)
	case r.Drill == drill.Rollout:
		r.Fail(drill.UpgradeRefused, "the cluster refuses the upgrade: %s", sample.Refusal)
		r.Hint("some fields, such as a selector, cannot change: keep the old value, or give the object a new name")
	case sample.Unready != "":
		r.Conclude(drill.Unjudged, drill.NotSteady, "a budget allowed no eviction while %s was not Ready: %s",
			sample.Unready, sample.Refusal)
	default:
		r.Fail(drill.EvictionBlocked, "no pod can be evicted although all are Ready, so a node drain never ends: %s",
			sample.Refusal)
		if len(workload.Budgets(s.Spec.Set, s.Spec.Workload)) > 1 {
			r.Hint("let only one PodDisruptionBudget select these pods")
		} else {
			r.Hint("run more replicas than the PodDisruptionBudget needs, or give it maxUnavailable: 1")
		}
	}
}

func (j replacements) stuck(sample *record.Replacement) {
	s, r := j.subject, j.result
	_, trouble, _ := startTrouble(s, sample.Stuck)
	for _, poll := range sample.Stuck.Polls {
		_, failing := pollTrouble(s, poll)
		trouble = cmp.Or(trouble, failing)
	}
	if r.Drill == drill.Rollout && s.SharesClaims() && sample.Replaced == 0 {
		r.Fail(drill.ClaimHeld, "a new pod does not start while the old one has the claim of volume %s, "+
			"so the rollout never ends: %s", text.QuotedList(s.Spec.ClaimVolumes()), trouble)
		r.Hint(recreate)
	} else {
		r.Fail(drill.NewPodNotReady, "%s never ends, because a pod does not turn Ready: %s", j.what, trouble)
	}
	for _, cause := range sample.Causes {
		addCause(r, cause)
	}
}

// alone judges the one pod that was followed after a loss. It returns nil if there was none.
func (j replacements) alone() *drill.Result {
	if j.records.Rollout == nil {
		return nil
	}
	r := drill.NewResult(j.result.Drill, j.subject.Server())
	rollout{j.subject, j.records.Rollout, j.subject.Server(), r}.judge()
	return r
}

// explain finds the cause of a loss: in one pod, in the strategy, or in the cluster.
func (j replacements) explain() {
	s, r, alone := j.subject, j.result, j.alone()
	if alone != nil && alone.Reason == drill.RequestsLost {
		r.Measure("one pod alone then lost %v requests as it arrived, and %v as it left",
			alone.Measurements["lostArriving"], alone.Measurements["lostLeaving"])
		if r.Hint(alone.Hints...); alone.Suggestion != nil {
			r.Suggest(alone.Suggestion)
		}
	}
	before := r.Message
	if r.Drill == drill.Rollout {
		judgeStrategy(s, j.records.Rollout, r)
	}
	switch {
	case alone == nil || alone.Reason == drill.RequestsLost || r.Message != before:
	case s.Spec.Workload.Kind == "DaemonSet" && j.samples.Last().Pods == 1 && daemonSetSurge(s) == 0:
		takeBack(r, drill.NoRoom, "the DaemonSet runs on one node here, and no other pod serves while that one is replaced",
			"test it in a cluster with more nodes, or without --context")
	default:
		r.Hint("one pod alone lost no request from its start to its end, so look at what the pods need from each other")
	}
}

func (j replacements) describe(requests, lost traffic.Records) {
	r := j.result
	if len(requests) > 0 {
		r.Measured += ", through the Service, " + j.subject.Under()
		r.Answers = requests.Tally()
		r.Measurements["requests"], r.Measurements["lost"] = float64(requests.Count()), float64(lost.Count())
	}
	var longest time.Duration
	for i, sample := range j.samples {
		if sample.From.IsZero() {
			continue
		}
		longest = max(longest, sample.To.Sub(sample.From))
		t := drill.Timeline{Bands: []drill.Band{{To: sample.To.Sub(sample.From), Label: string(r.Drill)}}}
		if len(j.samples) > 1 {
			t.Title = fmt.Sprint(r.Drill, " ", i+1)
		}
		seen := *sample.Traffic.Pod
		seen.Events = slices.DeleteFunc(slices.Clone(seen.Events), func(e record.Event) bool {
			return e.Reason == pod.NotReady
		})
		draw(&t, j.subject.Server(), sample.From, &seen)
		r.Timelines = append(r.Timelines, t)
	}
	r.Time("longest", longest)
}
