package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
)

const recreate = "if only one pod can use those files, set the strategy to Recreate, or use a StatefulSet"

// Rollout judges whether a deploy loses requests.
func Rollout(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Rollout, c)
	if skipRollout(s, r); !r.Open() || !started(s, all.Starts, r, health.Readiness) {
		return r
	}
	if s.Traffic.Active() && all.Rollout == nil {
		return r
	}
	if s.Traffic.Active() {
		rollout{s, all.Rollout, c, r}.judge()
		underTraffic(r, all.Rollout.Pod)
	}
	judgeStrategy(s, all.Rollout, r)
	judgeServices(s, r)
	judgeSinglePodClaim(s, r)
	return r
}

// judgeSinglePodClaim fails the result for a claim that only one pod can have.
// Two pods on one node can share any other.
func judgeSinglePodClaim(s *drill.Subject, r *drill.Result) {
	if claim, _ := workload.HeldClaim(s.Spec.Set, s.Spec.Workload); claim != nil && s.SharesClaims() &&
		slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		r.Fail(drill.ClaimHeld, "only one pod can have the claim %q, so the new pod waits for the old one", claim.Name)
		r.Hint(recreate)
	}
}

func skipRollout(s *drill.Subject, r *drill.Result) {
	skip := func(reason drill.Reason, format string, args ...any) {
		r.Conclude(drill.Skipped, reason, format, args...)
	}
	switch w, downtime := s.Spec.Workload, s.PlannedDowntime(); {
	case isJob(s):
		skip(drill.NotRolledOut, "a %s is not rolled out", w.Kind)
	case w.Knative():
		skip(drill.Unsupported, "Knative drains a pod through its own proxy, which does not run here")
	case s.Traffic.Options.None:
		skip(drill.NoTraffic, "it needs traffic, which --request none turns off")
	case !s.Traffic.Active() && len(s.Traffic.Undeclared) == 0:
		skip(drill.NoTraffic, "no Service in the input sends traffic to the pod: add the Service, or give --request 'GET /'")
	case s.Options.Names(drill.Rollout):
	case s.Traffic.OnlyInternal():
		skip(drill.OnlyInternalTraffic,
			"its Services carry only metrics or the traffic between peers; name rollout in --drills to run it anyway")
	case downtime != "":
		skip(drill.PlannedDowntime, "%s, so downtime is by design; name rollout in --drills to run it anyway", downtime)
	case w.Kind == "Pod":
		skip(drill.NotRolledOut, "no controller replaces a bare Pod; "+
			"name rollout in --drills to follow its start and deletion")
	}
}

// rollout judges one pod's arrival and departure.
type rollout struct {
	subject   *drill.Subject
	life      *record.Rollout
	container *drill.Container
	result    *drill.Result
}

func (j rollout) judge() {
	s, life, r := j.subject, j.life, j.result
	if life.Surge != nil && j.claimHeld() {
		return
	}
	if life.DeletedAt.IsZero() {
		j.neverDeleted()
		return
	}
	all, lost := life.Pod.Requests, life.Lost(s)
	served := lost.Where(func(q traffic.Record) bool { return !life.Pod.Dead(q.Port) })
	arriving := served.Where(func(q traffic.Record) bool { return q.End().Before(life.DeletedAt) })
	leaving := served.Where(func(q traffic.Record) bool { return !q.End().Before(life.DeletedAt) })
	j.describe(lost)
	r.Measurements["lostArriving"], r.Measurements["lostLeaving"] = float64(arriving.Count()), float64(leaving.Count())
	died := slices.IndexFunc(s.Containers, func(c *drill.Container) bool { return life.Pod.Containers[c.Name].Stop.Died })
	if died >= 0 && s.IsPID1() && len(leaving) > 0 && len(leaving) == len(lost) {
		r.Conclude(drill.Unjudged, drill.NeedsImage, "the stop signal killed container %q outright on this host, "+
			"which the kernel does not let happen to a container's PID 1", s.Containers[died].Name)
		r.Hint("run the image, or make the app handle the signal")
		return
	}
	var whens []string
	for _, port := range s.Traffic.Ports {
		if life.Pod.Dead(port.Number) && len(lost.To(port.Number)) > 0 {
			whens = append(whens, fmt.Sprintf("every request to port %d (%s)", port.Number, lost.To(port.Number).Endings()))
			r.Hint(deadPortHint(port, lost.To(port.Number), life.Listeners))
		}
	}
	if len(arriving) > 0 {
		whens = append(whens, fmt.Sprintf("%s in the first %s of a new pod",
			arriving.Endings(), text.Seconds(arriving.LastEnd().Sub(life.ReadyAt))))
		j.explainArrival(arriving)
	}
	if len(leaving) > 0 {
		whens = append(whens, fmt.Sprintf("%s from %s after a pod is deleted",
			leaving.Endings(), text.Seconds(leaving.FirstEnd().Sub(life.DeletedAt))))
		j.explainLeaving(leaving)
	}
	switch {
	case len(lost) > 0:
		r.Fail(drill.RequestsLost, "a deploy loses requests, %d of %d here: %s", lost.Count(), all.Count(),
			strings.Join(whens, "; "))
		excuse(r, life.Pod)
	case life.Unfinished:
		r.Conclude(drill.Unjudged, drill.LimitReached,
			"the pod still had requests or open connections %s after its deletion",
			text.Seconds(s.Options.ShutdownLimit))
		r.Hint("raise --shutdown-limit to wait longer")
		r.Settings = []string{"test:", fmt.Sprint("  shutdown-limit: ", s.Grace+time.Minute)}
	case life.Pod.LoadFailure != nil && life.Pod.LoadFailure.At.Before(life.DeletedAt):
		r.Conclude(drill.Unjudged, drill.CommandFailed, "%s, before the pod was deleted", life.Pod.LoadFailure)
		r.Hint("aim the load at $SONDE_URL, so that Sonde counts its requests")
		r.Output = life.Pod.LoadFailure.Output
	default:
		judgeEvidence(s, r, life.Pod, "a deploy")
	}
	j.qualify()
}

// claimHeld fails the result, and reports true, if two pods cannot run on the same claim.
func (j rollout) claimHeld() bool {
	s, surge, r := j.subject, j.life.Surge, j.result
	_, trouble, _ := startTrouble(s, surge)
	for _, poll := range surge.Polls {
		_, failing := pollTrouble(s, poll)
		trouble = cmp.Or(trouble, failing)
	}
	volumes := text.QuotedList(s.Spec.ClaimVolumes())
	switch end := j.life.Pod.Events.End(); {
	case !surge.Passed():
		r.Fail(drill.ClaimHeld, "a new pod does not start while the old one has the claim of volume %s, "+
			"so the rollout never ends: %s", volumes, cmp.Or(trouble, "its init containers did not finish"))
		r.Output = surge.Pod.Containers[cmp.Or(surge.Culprit(), r.Container)].Output
	case end != nil && j.life.DeletedAt.IsZero():
		r.Fail(drill.ClaimHeld, "once a new pod has the claim of volume %s too, the old one ends: %s", volumes, end)
		r.Output = j.life.Pod.Containers[end.Container].Output
	default:
		return false
	}
	r.Hint(recreate)
	excuse(r, surge.Pod)
	return true
}

func (j rollout) neverDeleted() {
	s, life := j.subject, j.life
	_, message, _ := startTrouble(s, life.Start)
	for _, poll := range life.Start.Polls {
		_, trouble := pollTrouble(s, poll)
		message = cmp.Or(message, trouble)
	}
	if end := life.Pod.Events.End(); end != nil {
		message, j.result.Output = end.String(), life.Pod.Containers[end.Container].Output
	}
	j.result.Conclude(drill.Unjudged, drill.NotSteady, "%s, before the pod was deleted", cmp.Or(message, "the pod ended"))
}

func (j rollout) describe(lost traffic.Records) {
	s, life, r := j.subject, j.life, j.result
	all, began, lag := life.Pod.Requests, life.Pod.Began, *s.Options.EndpointLag
	r.Measurements["requests"], r.Measurements["lost"] = float64(all.Count()), float64(lost.Count())
	r.Time("endpointLag", lag)
	r.Time("slowestRequest", all.Slowest())
	r.Measure("from %s after the pod's start until %s after its deletion, %s", text.Seconds(life.ReadyAt.Sub(began)),
		text.Seconds(lag), s.Under())

	t := drill.Timeline{
		Marks: []drill.Mark{{At: life.ReadyAt.Sub(began), Label: "earliest Ready"},
			{At: life.DeletedAt.Sub(began), Label: "deleted"}},
		Bands: []drill.Band{{From: life.DeletedAt.Sub(began), To: life.RemovedAt.Sub(began), Label: "endpoint lag"}},
	}
	for _, label := range slices.Sorted(maps.Keys(all.Tally())) {
		good := all.Where(func(q traffic.Record) bool {
			return !q.Failed() && (label == q.Request.Label || label == fmt.Sprint(q.Request.Label, " on port ", q.Port))
		})
		t.Lanes = append(t.Lanes, requestLane(text.Shorten(label, 20), began, good))
	}
	if len(lost) > 0 {
		t.Lanes = append(t.Lanes, requestLane("lost", began, lost))
	}
	// The kubelet had no probes here, so its Ready means nothing.
	ofContainers := slices.DeleteFunc(slices.Clone(life.Pod.Events),
		func(e record.Event) bool { return e.Container == "" })
	draw(&t, j.container, began, &record.Pod{Events: ofContainers})
	r.Timelines = []drill.Timeline{t}
}

// qualify says what the traffic could not show.
func (j rollout) qualify() {
	r, all, given := j.result, j.life.Pod.Requests, j.subject.Traffic.Options.Requests
	if r.Reason == drill.NoWorkingRequest {
		return
	}
	for _, usual := range j.life.Usual {
		r.Hintf("the settled app also answers %s with %s, so those answers were not counted as lost", usual.Request.Label,
			usual.Status)
	}
	for _, request := range given {
		sent := all.Of(request)
		if len(sent) == 0 && all.Any(traffic.Record.GotAnswer) {
			r.Hintf("no port speaks HTTP, so %s was not sent", request)
		} else if len(sent.With(traffic.Rejected)) > 0 && !sent.Any(traffic.Record.Worked) {
			r.Hintf("%s never did what it should, so it shows nothing: %s", request, sent.Endings())
		}
	}
	hasClusterIP := func(service *corev1.Service) bool { return !podspec.Headless(service) }
	if services := j.subject.Spec.Services(); r.Outcome == drill.Pass && len(services) > 0 &&
		!slices.ContainsFunc(services, hasClusterIP) && *j.subject.Options.EndpointLag < drill.DNSTTL {
		r.Message += fmt.Sprintf(", from clients that forget the pod within %s", text.Seconds(*j.subject.Options.EndpointLag))
		r.Hintf("clients find a headless Service's pods in DNS, and may keep an address for %s; "+
			"if yours do not try the next address, test with --endpoint-lag %s", text.Seconds(drill.DNSTTL), drill.DNSTTL)
	}
	if r.Reason == drill.NoLoss && len(given) == 0 && j.subject.Options.Load == "" && all.Slowest() < time.Second {
		r.Hint("these requests are quick; to see whether slow ones are cut off, name your slowest with --request")
	}
}

func (j rollout) explainArrival(lost traffic.Records) {
	r, port := j.result, lost[0].Port
	c, good := j.subject.OwnerOf(port), j.life.Pod.Requests.To(port).Where(traffic.Record.Served)
	if same := good.Where(lost[0].Same); port == 0 ||
		(len(same) > 0 && same[0].End().Add(record.LeastCalm).Before(lost[0].Began)) {
		r.Hint("the pod lost these requests while it was running normally; see its output with sonde run")
		return
	}
	before, closed := fmt.Sprintf("before it could serve requests on port %d", port),
		len(lost.With(traffic.Refused)) == len(lost)
	if closed {
		before = fmt.Sprintf("before its Service's port %d opened", port)
	}
	if c.Spec.ReadinessProbe != nil {
		r.Hintf("the pod was Ready %s: make the readiness probe of container %q ask that port, "+
			"at a path that passes only when the app can serve", before, c.Name)
		return
	}
	r.Hintf("container %q has no readiness probe, so the pod was Ready %s", c.Name, before)
	handler, tries := &corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(port)}},
		"a connection to"
	if !closed {
		gets := good.Where(func(q traffic.Record) bool { return q.Request.PlainPath != "" && q.Worked() && q.Status < 300 })
		if len(gets) == 0 || gets.Slowest() >= time.Second/2 {
			return
		}
		handler = &corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(port),
			Path: gets[0].Request.PlainPath}}
		tries = gets[0].Request.Label + " on"
	}
	if c == j.container {
		r.Suggest(&fix.Suggestion{
			Summary: fmt.Sprintf("add a readinessProbe that tries %s port %d", tries, port), NewReadiness: handler,
			Evidence: fmt.Sprintf("that failed for the first %s, and then worked",
				text.Seconds(lost.LastEnd().Sub(j.life.ReadyAt))),
			Changes: []fix.Change{{Probe: health.Readiness, Field: fix.Period, To: 5}},
		})
	}
}
