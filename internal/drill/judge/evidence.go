package judge

import (
	"cmp"
	"slices"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/text"
)

// judgeEvidence gives a pass that claims no more than the requests show. what is the event, such as "a deploy".
func judgeEvidence(s *drill.Subject, r *drill.Result, p *record.Pod, what string) {
	counted := func(q traffic.Record) bool {
		i := slices.IndexFunc(s.Traffic.Ports, func(p traffic.Port) bool { return p.Number == q.Port })
		return i <= 0 || !s.Traffic.Ports[i].Internal || s.Traffic.Ports[0].Internal
	}
	all := p.Requests.Where(func(q traffic.Record) bool { return q.Outcome != traffic.Resent })
	var first traffic.Records
	if len(s.Traffic.Ports) > 0 && !s.Traffic.HasJobs() {
		first = all.To(s.Traffic.Ports[0].Number).Where(traffic.Record.Served)
	}
	switch {
	case all.Any(func(q traffic.Record) bool { return q.IsWork() && q.Worked() && counted(q) }):
		r.Conclude(drill.Pass, drill.NoLoss, "%s loses none of %s to container %q", what, text.Count(all.Count(), "request"),
			r.Container)
	case len(first) > 0 && first[0].Request.Kind >= traffic.HealthCall:
		r.Conclude(drill.Pass, drill.ConnectionsServed,
			"container %q serves connections throughout %s; only %s were tried",
			r.Container, what, first[0].Request.Label)
		if first[0].Request.Kind == traffic.HealthCall {
			r.Hint("to see whether calls in flight are cut off, name one in sonde.yaml: {grpc: PACKAGE.SERVICE/METHOD}")
		}
	default:
		noWorkingRequest(s, r, p)
		return
	}
	checkOwnRequests(s, r, all)
}

// checkOwnRequests takes back a pass if a request that the user named always failed. A 4xx can be the right
// answer, so it counts only if none of the others worked. An open stream shows nothing about those others.
func checkOwnRequests(s *drill.Subject, r *drill.Result, requests traffic.Records) {
	if r.Outcome != drill.Pass {
		return
	}
	var broken, rejected traffic.Records
	anyWorked := false
	for _, request := range s.Traffic.Options.Requests {
		sent := requests.Of(request)
		if sent.Any(traffic.Record.Worked) {
			anyWorked = anyWorked || !request.Stream
			continue
		}
		broken = append(broken, sent.With(traffic.BadAnswer)...)
		if !request.Stream {
			rejected = append(rejected, sent.With(traffic.Rejected)...)
		}
	}
	if !anyWorked && s.Options.Load == "" {
		broken = append(broken, rejected...)
	}
	if len(broken) == 0 {
		return
	}
	r.Conclude(drill.Unjudged, drill.NoWorkingRequest,
		"some of your requests never did what they should, so that work was not tried: %s", broken.Tally())
	r.Hint("give the app what they need, such as its tables or a token; or if that status is right, name it with expect")
	r.Hint(s.Env.StartHint)
	r.Settings = requestSettings(s)
}

// underTraffic adds the pod's answers to the result. It takes back a pass if the user's load could not run.
func underTraffic(r *drill.Result, pods ...*record.Pod) {
	var requests traffic.Records
	for _, p := range pods {
		requests = append(requests, p.Requests...)
		if f := p.LoadFailure; f != nil && f.CannotRun && r.Outcome == drill.Pass {
			r.Conclude(drill.Unjudged, drill.CommandFailed, "%s", f)
			r.Output = f.Output
		}
	}
	r.Answers = requests.Tally()
}

// noWorkingRequest concludes a result for which no request did what it should.
func noWorkingRequest(s *drill.Subject, r *drill.Result, p *record.Pod) {
	r.Conclude(drill.Unjudged, drill.NoWorkingRequest,
		"no request did what it should, so the app's own work was not tried: %s",
		cmp.Or(p.Requests.Tally().String(), "none was answered"))
	r.Hint("name a request that works, with what it needs, such as a token or a body")
	if r.Settings = requestSettings(s); p.Missing != nil {
		r.Hint(p.Missing.Cause + ": " + p.Missing.Hint)
	}
	r.Hint(s.Env.StartHint)
	for _, q := range p.Requests {
		if q.Output != "" {
			r.Output = []string{q.Output}
		}
	}
}
