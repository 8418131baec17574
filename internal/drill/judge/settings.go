package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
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
