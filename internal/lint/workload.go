package lint

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
)

// checkWorkload looks at the controller's settings, and at the objects beside it.
func (p *pod) checkWorkload() {
	if len(p.running) == 0 || slices.ContainsFunc(p.all, func(c *container) bool { return c.partial }) {
		return
	}
	p.checkBudgets()
	p.checkAutoscaler()
	p.checkRollingUpdate()
	p.checkStrayService()
	p.checkPeers()
}

// single reports whether the workload never has a second pod.
func (p *pod) single() bool {
	set := p.objects.set
	return workload.HasReplicas(p.Workload) && workload.Replicas(set, p.Workload) < 2 &&
		workload.Autoscaler(set, p.Workload) == nil
}

// reportAtReplicas records a finding at spec.replicas, which is outside the pod spec.
func (p *pod) reportAtReplicas(rule *Rule, subject, message, hint string) {
	f := p.report(rule, nil, message, hint)
	f.subject = subject
	if len(p.Path) >= 2 { // the path ends in template.spec
		f.documentPath = p.Path[:len(p.Path)-2].Key("replicas")
	}
}

func (p *pod) checkBudgets() {
	var names []string
	for _, budget := range workload.Budgets(p.objects.set, p.Workload) {
		names = append(names, budget.Name)
	}
	if names == nil || !workload.HasReplicas(p.Workload) {
		return
	}
	if budget, pods := workload.BlockingBudget(p.objects.set, p.Workload); budget != nil {
		p.reportAtReplicas(blockedEviction, budget.Name,
			fmt.Sprintf("PodDisruptionBudget %q allows no eviction with %s Ready, so the drain of a node never ends",
				budget.Name, text.Count(pods, "pod")),
			"give the budget maxUnavailable: 1, or run more replicas than its minAvailable")
	}
	if len(names) > 1 {
		p.report(overlappingBudgets, nil,
			fmt.Sprintf("the PodDisruptionBudgets %s select the same pods; Kubernetes evicts no pod that has more "+
				"than one, so the drain of a node never ends", text.QuotedList(names)),
			"narrow the selectors, or keep one budget")
	}
}

func (p *pod) checkAutoscaler() {
	if a := workload.OverriddenAutoscaler(p.objects.set, p.Workload); a != nil {
		p.reportAtReplicas(autoscaledReplicas, a.Name,
			fmt.Sprintf("replicas is set beside the autoscaler %q, so an apply cuts the app from as many as %d pods to %d",
				a.Name, a.Spec.MaxReplicas, *p.Controller.Replicas),
			"remove replicas, and set the autoscaler's minimum instead")
	}
}

func (p *pod) checkRollingUpdate() {
	if claim, i := workload.HeldClaim(p.objects.set, p.Workload); claim != nil {
		effect := "one node can hold; the rollout never ends if the new pod gets another node, or needs the old pod's lock"
		if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			effect = "one pod can hold, so the rollout never ends"
		}
		p.report(heldClaim, manifest.Path{}.Key("volumes").Index(i),
			fmt.Sprintf("a rolling update starts the new pod while an old one has the claim %q, which only %s",
				claim.Name, effect),
			"set strategy: {type: Recreate}, or use a StatefulSet").subject = claim.Name
	}
	if key := workload.SpareTopology(p.objects.set, p.Workload); key != "" {
		p.report(noRoomToSurge, manifest.Path{}.Key("affinity", "podAntiAffinity"),
			fmt.Sprintf("no two pods may share a %s, and no old pod may stop first, so a rollout needs %d of those",
				key, workload.Replicas(p.objects.set, p.Workload)+1),
			"unless the cluster always has that many, set maxUnavailable: 1, or matchLabelKeys: [pod-template-hash]")
	}
}

func (p *pod) checkStrayService() {
	service, server := workload.StrayService(p.objects.set, p.Workload)
	if service == nil {
		return
	}
	f := p.report(serviceSelectsJob, nil,
		fmt.Sprintf("Service %q of %s %s also selects this %s's pods, so requests go to them while they run",
			service.Name, server.Kind, server.Name, p.Kind),
		"add a label to the Service's selector that only the serving pods have")
	// Clients of a headless Service mostly ask for one pod by its name.
	if f.subject = service.Name; podspec.Headless(service) {
		f.Severity = Note
	}
}

func (p *pod) checkPeers() {
	service := workload.PeerHidingService(p.objects.set, p.Workload)
	i := slices.IndexFunc(p.running, func(c *container) bool { return c.ReadinessProbe != nil })
	if service != nil && i >= 0 {
		readiness := p.running[i].probes[health.Readiness]
		readiness.report(hiddenPeers, readiness.at,
			fmt.Sprintf("must pass before Service %q gives the pod its name; if it waits for a peer, no pod is ever Ready",
				service.Name),
			"if readiness needs the other pods, set publishNotReadyAddresses: true on that Service").subject = service.Name
	}
}

// checkSleep is for a preStop hook.
func (h *handler) checkSleep() {
	c := h.container
	if !c.pod.rejected(h.at) && workload.SleepUsesGrace(c.pod.spec, c.Container) {
		h.report(sleepUsesGrace, h.at,
			fmt.Sprintf("sleeps for %s, and the grace period is %s, so the app is killed 2 s after its stop signal",
				text.Seconds(workload.PreStopSleep(c.Container)), text.Seconds(c.plan.Grace)),
			"shorten the sleep, or raise terminationGracePeriodSeconds by the time that the app needs to stop")
	}
}
