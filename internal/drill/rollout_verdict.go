//go:build unix

package drill

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/pod"
)

func (l *podLife) judge(r *Result) {
	all, lost, dead := l.clients.Records(), l.lost(), l.deadPorts()
	served := lost.Where(func(r traffic.Record) bool {
		return !slices.ContainsFunc(dead, func(port traffic.Port) bool { return port.Number == r.Port })
	})
	arriving := served.Where(func(r traffic.Record) bool { return r.End().Before(l.deletedAt) })
	leaving := served.Where(func(r traffic.Record) bool { return !r.End().Before(l.deletedAt) })
	l.describe(r, all, lost)
	r.Measurements["lostArriving"], r.Measurements["lostLeaving"] = float64(len(arriving)), float64(len(leaving))

	var whens []string
	for _, port := range dead {
		whens = append(whens, fmt.Sprintf("every request to port %d (%s)", port.Number, lost.To(port.Number).Failures()))
		r.hint(l.deadPortHint(port, lost.To(port.Number), l.listeners))
	}
	if len(arriving) > 0 {
		whens = append(whens, fmt.Sprintf("%s in the first %s of a new pod", arriving.Failures(), text.Seconds(lastEnd(arriving).Sub(l.readyAt))))
		l.explainArrival(r, arriving, all)
	}
	if len(leaving) > 0 {
		whens = append(whens, fmt.Sprintf("%s from %s after a pod is deleted", leaving.Failures(), text.Seconds(firstEnd(leaving).Sub(l.deletedAt))))
		l.explainLeaving(r, leaving, all)
	}
	if len(lost) > 0 {
		r.fail("a deploy loses requests, %d of %d here: %s", len(lost), len(all), strings.Join(whens, "; "))
	}
	l.judgeStrategy(r)
	switch {
	case !r.open():
	case l.unfinished:
		r.block("the pod still had requests or open connections %s after its deletion", text.Seconds(l.ShutdownLimit))
		r.hint("raise --shutdown-limit to wait longer")
	default:
		r.pass("a deploy loses none of %s to container %q", text.Count(len(all), "request"), r.Container)
	}
	l.qualify(r, all)
}

func firstEnd(records traffic.Records) time.Time {
	return slices.MinFunc(records, func(a, b traffic.Record) int { return a.End().Compare(b.End()) }).End()
}

func lastEnd(records traffic.Records) time.Time {
	return slices.MaxFunc(records, func(a, b traffic.Record) int { return a.End().Compare(b.End()) }).End()
}

func (l *podLife) describe(r *Result, all, lost traffic.Records) {
	sent := map[string]bool{}
	for _, record := range all.Where(isAnswer) {
		switch {
		case record.Request != traffic.Request{}:
			sent[redact.Tail(record.Request.String())] = true
		case record.Status != 0:
			sent["gRPC health calls"] = true
		default:
			sent["bare connections"] = true
		}
	}
	r.Measurements["requests"], r.Measurements["lost"] = float64(len(all)), float64(len(lost))
	r.time("endpointLag", *l.EndpointLag)
	r.time("slowestRequest", all.Slowest())
	r.Measured = fmt.Sprintf("%s, from %s after the pod's start until %s after its deletion, %s",
		cmp.Or(text.List(slices.Sorted(maps.Keys(sent))), "requests"), text.Seconds(l.readyAt.Sub(l.began)), text.Seconds(*l.EndpointLag), l.underWhat())

	t := &r.Timeline
	for _, port := range l.traffic.Ports {
		t.Lanes = append(t.Lanes, requestLane(fmt.Sprint("port ", port.Number), l.began, all.To(port.Number).Where(func(r traffic.Record) bool { return !r.Failed() })))
	}
	if len(lost) > 0 {
		t.Lanes = append(t.Lanes, requestLane("lost", l.began, lost))
	}
	l.draw(t, l.container(r.Container), l.began, slices.DeleteFunc(slices.Clone(l.events()), func(e pod.Event) bool { return e.Container == "" }), nil)
	t.Marks = append(t.Marks, Mark{At: l.readyAt.Sub(l.began), Label: "earliest Ready"}, Mark{At: l.deletedAt.Sub(l.began), Label: "deleted"})
	t.Bands = []Band{{l.deletedAt.Sub(l.began), l.removedAt.Sub(l.began), "endpoint lag"}}
}

// qualify says what the traffic could not show.
func (l *podLife) qualify(r *Result, all traffic.Records) {
	for _, usual := range slices.SortedFunc(maps.Keys(l.usual), func(a, b answer) int { return cmp.Compare(a.status, b.status) }) {
		r.hint(fmt.Sprintf("the settled app answers %s on port %d with %d, so those answers were not counted as lost; give --request with a path that works",
			cmp.Or(strings.TrimSpace(redact.Tail(usual.request.String())), "gRPC health calls"), usual.port, usual.status))
	}
	if len(l.traffic.Requests) > 0 && len(all.Where(isAnswer)) > 0 && !slices.ContainsFunc(all, func(r traffic.Record) bool { return r.Request != traffic.Request{} }) {
		r.hint("no port speaks HTTP, so --request had no effect")
	}
	if r.Outcome == Pass && len(l.traffic.Requests) == 0 && all.Slowest() < time.Second/10 {
		r.hint("these requests are quick; to see whether slow ones are cut off, give one with --request, and add --keep-alive if a proxy reuses connections")
	}
}

func (l *podLife) explainArrival(r *Result, lost, all traffic.Records) {
	port, c := lost[0].Port, l.ownerOf(lost[0].Port)
	closed := len(lost.With(traffic.Refused)) == len(lost)
	if good := all.To(port).With(traffic.Answered); len(good) > 0 && good[0].End().Add(leastCalm).Before(lost[0].Began) {
		r.hint("the pod lost these requests while it was running normally; see its output with sonde run")
		return
	}
	before := fmt.Sprintf("before it could serve requests on port %d", port)
	if closed {
		before = fmt.Sprintf("before its Service's port %d opened", port)
	}
	if c.ReadinessProbe != nil {
		r.hint(fmt.Sprintf("the pod was Ready %s: point the readiness probe of container %q at that port, at a path that passes only when the app can serve", before, c.Name))
		return
	}
	r.hint(fmt.Sprintf("container %q has no readiness probe, so the pod was Ready %s", c.Name, before))
	var handler *corev1.ProbeHandler
	var summary string
	gets := all.To(port).Where(func(r traffic.Record) bool {
		return r.Request.Method == http.MethodGet && r.Outcome == traffic.Answered && r.Status < 300
	})
	switch {
	case closed:
		handler, summary = &corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(port)}}, "a connection to"
	case len(gets) > 0 && gets.Slowest() < time.Second/2:
		handler, summary = &corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(port), Path: gets[0].Request.Path}}, gets[0].Request.String()+" on"
	default:
		return
	}
	if c.Name == r.Container {
		r.suggest(&fix.Suggestion{
			Summary: fmt.Sprintf("add a readinessProbe that tries %s port %d", summary, port), NewReadiness: handler,
			Evidence: fmt.Sprintf("that failed for the first %s, and then worked", text.Seconds(lastEnd(lost).Sub(l.readyAt))),
			Changes:  []fix.Change{{Probe: health.Readiness, Field: fix.Period, To: 5}},
		})
	}
}
