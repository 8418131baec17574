// Package traffic plays the clients of a pod's Services, and records how each
// request ends.
package traffic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// DefaultClients is the number of clients on each port.
const DefaultClients = 4

// Options are the user's choices. The zero value gives the default traffic.
type Options struct {
	// None turns traffic off.
	None bool
	// Requests replace those that Sonde would find.
	Requests []Request
	// Headers go with every request.
	Headers map[string]string
	// Clients is the number of clients on each port; 0 means DefaultClients.
	Clients int
	// KeepAlive says whether clients reuse their connections. With nil, half of them do.
	KeepAlive *bool
}

// A Plan is the traffic that one pod gets.
type Plan struct {
	Options Options
	// Ports has the one that matters most first.
	Ports []Port
	// Undeclared describes each Service port whose targetPort is a name that no
	// container declares. Such a port has no endpoints.
	Undeclared []string
	// Err says what is wrong with the user's requests, or is nil.
	Err error

	// mainPort stands in for a Service where the input has none.
	mainPort Port
	jobs     []Request
	headers  http.Header
}

// NewPlan finds the ports to which the Services in the input send traffic. With
// requests and no Service, it takes the pod's main port.
func NewPlan(spec *podspec.Spec, options Options) Plan {
	options.Clients = cmp.Or(options.Clients, DefaultClients)
	p := Plan{Options: options, headers: http.Header{}}
	p.mainPort = Port{Number: MainPort(&spec.Pod.Spec), likelyHTTP: true}
	p.mainPort.identify(&spec.Pod.Spec)
	if options.None {
		return p
	}
	p.Ports, p.Undeclared = findPorts(spec)
	expand := expander(spec, &p.Err)
	for name, value := range options.Headers {
		p.headers.Set(name, expand(value))
	}
	for _, r := range options.Requests {
		if r = r.summarized(); r.Exec != nil {
			p.jobs = append(p.jobs, r) // the runtime expands a command
			continue
		}
		r.Path, r.Body, r.Headers = expand(r.Path), Body(expand(string(r.Body))), maps.Clone(r.Headers)
		for name, value := range r.Headers {
			r.Headers[name] = expand(value)
		}
		if len(options.Headers) > 0 {
			r.summary.PlainPath = ""
		}
		if len(p.Ports) == 0 && p.mainPort.Number != 0 {
			p.Ports = []Port{p.mainPort}
		}
		p.assign(r)
	}
	return p
}

// expander returns a function that fills in $(NAME) from the containers' environments.
func expander(spec *podspec.Spec, errs *error) func(string) string {
	values := map[string]string{}
	return func(s string) string {
		return manifest.Expand(s, func(name string) (string, bool) {
			if _, known := values[name]; !known {
				var ok bool
				if values[name], ok = spec.Variable(name); !ok {
					*errs = errors.Join(*errs, text.Hint(
						fmt.Errorf("a request names $(%s), and %s has no such variable", name, spec.Workload.Name),
						"the variables are those of the manifest and of --env; write $$(%s) to send that text itself", name))
				}
			}
			return values[name], true
		})
	}
}

// assign gives the request to the port that it names, or else to those that suit it best.
func (p *Plan) assign(r Request) {
	suits := []func(*Port) bool{
		func(port *Port) bool { return !port.Internal && port.protocol != plainTCP && !port.SpeaksGRPC() },
		func(port *Port) bool { return !port.SpeaksGRPC() },
		func(*Port) bool { return true },
	}
	switch {
	case r.Port != nil:
		suits = []func(*Port) bool{func(port *Port) bool { return slices.Contains(port.names, r.Port.String()) }}
	case r.GRPC != "":
		suits = []func(*Port) bool{(*Port).SpeaksGRPC, func(port *Port) bool { return port == &p.Ports[0] }}
	}
	for _, suits := range suits {
		assigned := false
		for i := range p.Ports {
			if port := &p.Ports[i]; suits(port) {
				port.requests, assigned = append(port.requests, r), true
			}
		}
		if assigned {
			return
		}
	}
	if r.Port != nil {
		p.Err = errors.Join(p.Err, text.Hint(fmt.Errorf("the request %s names the port %s, which gets no traffic",
			r.summary.Label, r.Port),
			"give a name or a number from the Service or the container; the traffic is %s", p))
	}
}

// SpeaksGRPC reports whether a probe or a name says that the port is for gRPC.
func (p *Port) SpeaksGRPC() bool { return p.protocol.isGRPC() || p.named(grpcNames) }

// Active reports whether there is any traffic.
func (p Plan) Active() bool { return len(p.Ports) > 0 || p.HasJobs() }

// HasJobs reports whether there is an exec request.
func (p Plan) HasJobs() bool { return len(p.jobs) > 0 }

// OnlyInternal reports whether all the traffic is for metrics or from peers.
func (p Plan) OnlyInternal() bool {
	return len(p.Ports) > 0 && p.Ports[0].Internal && len(p.Options.Requests) == 0
}

// Needs reports whether it is a fault if the port is dead: a route leads to it, the user
// sent requests to it, or a Service with a cluster IP has no other port that is alive.
// Charts often list ports that only some settings open.
func (p Plan) Needs(port Port, dead func(port int) bool) bool {
	if port.Routes != nil || slices.ContainsFunc(port.requests, func(r Request) bool { return r.Port != nil }) {
		return true
	}
	for _, service := range port.Services {
		alive := func(other Port) bool { return slices.Contains(other.Services, service) && !dead(other.Number) }
		if !podspec.Headless(service) && !slices.ContainsFunc(p.Ports, alive) {
			return true
		}
	}
	return port.Services == nil
}

// EachWorks reports whether every request that should work has done so on some port.
func (p Plan) EachWorks(records Records) bool {
	for _, port := range append(slices.Clip(p.Ports), Port{requests: p.jobs}) {
		// A port that turned out not to speak HTTP gets none of its requests.
		if records.AnyTo(port.Number, func(r Record) bool { return r.Request.Kind >= HealthCall }) {
			continue
		}
		for _, request := range slices.Concat(port.requests, port.found) {
			worked := func(r Record) bool { return r.Request.Label == request.summary.Label && r.Worked() }
			if request.summary.Kind != AnyAnswer && !request.Stream && !records.Any(worked) {
				return false
			}
		}
	}
	return true
}

// String describes the traffic: "4 clients on port 8080, each up to 5 requests a second".
func (p Plan) String() string {
	var numbers, parts []string
	for _, port := range p.Ports {
		numbers = append(numbers, strconv.Itoa(port.Number))
	}
	where := "port "
	if len(numbers) > 1 {
		where = "each of ports "
	}
	reuse := ", half of them with keep-alive"
	if p.Options.KeepAlive != nil {
		reuse = map[bool]string{true: ", with keep-alive"}[*p.Options.KeepAlive]
	}
	if numbers != nil {
		parts = append(parts, fmt.Sprintf("%s on %s%s, each up to %d requests a second%s",
			text.Count(p.Options.Clients, "client"), where, text.List(numbers), requestsPerSecond, reuse))
	}
	if p.HasJobs() {
		parts = append(parts, fmt.Sprintf("%d jobs at a time", jobClients))
	}
	return cmp.Or(text.List(parts), "no traffic")
}
