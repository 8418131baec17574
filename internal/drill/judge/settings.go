package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
)

var tokenName = regexp.MustCompile(`^\w*(API_?KEY|TOKEN)$`)

// requestSettings returns the lines of sonde.yaml with a request for this workload, as far as it can be guessed.
func requestSettings(s *drill.Subject) []string {
	item, ports := "{exec: [COMMAND, THAT, SUBMITS, A, JOB, AND, WAITS]}", s.Traffic.Ports
	if ports == nil && traffic.MainPort(&s.Spec.Pod.Spec) != 0 {
		ports = []traffic.Port{{}}
	}
	if ports != nil && !s.Traffic.HasJobs() {
		path, headers := "/PATH", ""
		if routes := ports[0].Routes; routes != nil && strings.HasPrefix(routes[0].Path, "/") {
			path = strings.TrimSuffix(routes[0].Path, "/") + path
		}
		invocation, _ := s.Spec.Invocation(s.Server().Spec, "") // only the names matter
		for _, variable := range invocation.Env {
			if name, _, _ := strings.Cut(variable, "="); tokenName.MatchString(name) {
				headers = cmp.Or(headers, fmt.Sprintf(", headers: {Authorization: Bearer $(%s)}", name))
			}
		}
		if item = fmt.Sprintf("{method: GET, path: %s%s}", path, headers); ports[0].SpeaksGRPC() {
			item = "{grpc: PACKAGE.SERVICE/METHOD, body: '{}'}"
		}
	}
	return []string{"test:", "  request:", "  - " + item}
}

// underTraffic adds the pod's answers to the result. It takes back a pass if the user's
// load could not run, or failed while the app was well, which it was until that pod's first fault.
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
