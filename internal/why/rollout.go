package why

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/sonde/sonde/internal/kube"
)

// overdue reports whether the workload is a Deployment whose rollout is past its deadline.
func (in *investigation) overdue(workload kube.Ref) bool {
	c := in.snapshot.Controller(workload)
	return c != nil && c.Condition(string(appsv1.DeploymentProgressing)).Reason == "ProgressDeadlineExceeded"
}

// stuckRollout says how a controller's rollout is stuck, or returns "". A StatefulSet and a
// DaemonSet have no deadline, so they get a Deployment's default. OnDelete and a partition are deliberate.
func (in *investigation) stuckRollout(ref kube.Ref) string {
	c := in.snapshot.Controller(ref)
	updated, wanted := c.Status.UpdatedReplicas, c.Status.Replicas
	if c.Spec.Replicas != nil {
		wanted = *c.Spec.Replicas
	}
	if in.overdue(ref) {
		since := c.Condition(string(appsv1.DeploymentProgressing)).LastTransitionTime.Time
		return fmt.Sprintf("its rollout passed its deadline %s ago, with %d of %d pods updated",
			age(in.snapshot.Time.Sub(since)), updated, wanted)
	}
	var unfinished bool
	switch partition := c.Spec.UpdateStrategy.RollingUpdate.Partition; ref.Kind {
	case "DaemonSet":
		updated, wanted = c.Status.UpdatedNumberScheduled, c.Status.DesiredNumberScheduled
		unfinished = updated < wanted
	case "StatefulSet":
		unfinished = c.Status.CurrentRevision != c.Status.UpdateRevision &&
			(partition == 0 || updated < wanted-partition)
	}
	if !unfinished || c.Spec.UpdateStrategy.Type != string(appsv1.RollingUpdateStatefulSetStrategyType) {
		return ""
	}
	workload := top(in.snapshot.ControllerOwners(ref))
	progress := append(slices.Clone(in.index.stops[workload]), c.CreationTimestamp.Time)
	for _, pod := range in.index.pods[workload] {
		progress = append(progress, pod.CreationTimestamp.Time)
		if pod.DeletionTimestamp != nil {
			progress = append(progress, pod.DeletionTimestamp.Time)
		}
	}
	idle := in.snapshot.Time.Sub(slices.MaxFunc(progress, time.Time.Compare))
	if idle < longestStartTime+time.Duration(c.Spec.MinReadySeconds)*time.Second {
		return ""
	}
	return fmt.Sprintf("its rollout has replaced no pod for %s, with %d of %d pods updated", age(idle), updated, wanted)
}

// checkRollouts adds a stuck rollout to the workload's findings. It is the cause only
// if no pod gives a more exact one.
func (in *investigation) checkRollouts() {
	for _, ref := range in.snapshot.Controllers() {
		stuck, workload := in.stuckRollout(ref), top(in.snapshot.ControllerOwners(ref))
		explained := false
		for _, f := range in.report.Findings {
			if f.Workload != workload || f.State != Failing {
				continue
			}
			explained = true
			in.hintAtOldRevision(ref, f)
			switch {
			case stuck == "":
			case f.Cause == Unknown && f.Restarts == 0 && !in.mutes(workload, f.pod, f.Container, StuckRollout):
				f.Cause, f.Message = StuckRollout, stuck+"; "+f.Message
			default:
				f.Evidence = slices.Insert(f.Evidence, 0, stuck)
			}
		}
		// Its other troubles are muted, are a dependency's, or are too young.
		hasTrouble := func(g *group) bool {
			return g.workload == workload && (g.explained || len(g.troubles) == 0 || !g.troubles[0].over)
		}
		if stuck == "" || explained || !in.index.inScope(ref, workload) || slices.ContainsFunc(in.groups, hasTrouble) {
			continue
		}
		f := &Finding{Workload: workload, State: Failing, Test: in.commands.test(ref, "start"), Diagnosis: Diagnosis{
			Cause: StuckRollout, Message: stuck + "; no pod shows why",
			Hint: "look for scheduling gates, a long minReadySeconds, or pods that cannot be created: " +
				in.commands.kubectl("describe", ref.String(), ref.Namespace),
		}}
		failure := in.snapshot.Controller(ref).Condition(string(appsv1.DeploymentReplicaFailure))
		if failure.Message != "" {
			f.addEvidence("its controller says: %s", failure.Message)
		}
		f.quote(nil, nil)
		in.add(f)
	}
}

// hintAtOldRevision covers a StatefulSet whose template was corrected. Its controller waits for
// the broken pod to turn ready before it replaces it: "Forced rollback" in the StatefulSet's documentation.
func (in *investigation) hintAtOldRevision(ref kube.Ref, f *Finding) {
	c := in.snapshot.Controller(ref)
	if ref.Kind != "StatefulSet" || f.pod == nil || f.pod.DeletionTimestamp != nil || isReady(f.pod) ||
		c.Status.UpdateRevision == "" {
		return
	}
	revision := f.pod.Labels[appsv1.StatefulSetRevisionLabel]
	if revision != "" && revision != c.Status.UpdateRevision {
		f.addEvidence("pod %s is of an earlier template, and a StatefulSet does not replace a pod that is unready",
			f.pod.Name)
		f.Hint += "; if the template is right now, delete the pod"
	}
}
