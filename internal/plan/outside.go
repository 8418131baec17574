package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A ComposeService is a service of the Compose file.
type ComposeService struct {
	Name string
	// Aliases are its further host names.
	Aliases []string
	// Ports are those that the file declares.
	Ports []int
	// DependsOn names the services that the file starts before it.
	DependsOn []string
	// RunsOnce is true if another service waits for it to complete.
	RunsOnce bool
}

func (c *catalog) addComposeServices() {
	for _, service := range c.plan.options.Compose {
		name := strings.ToLower(service.Name)
		if c.plan.isApp(service.Name) || slices.ContainsFunc(c.all, func(d *Dependency) bool { return d.HasName(name) }) {
			continue
		}
		d := &Dependency{Kind: Composed, Name: service.Name, ComposeService: service.Name, composedOnce: service.RunsOnce}
		if c.all = append(c.all, d); service.RunsOnce {
			continue
		}
		r := c.routeNamed(name)
		r.direct, r.aliases = true, service.Aliases
		if r.Service != nil && !podspec.Headless(r.Service) {
			for _, port := range podspec.TCPPorts(r.Service) {
				r.Ports[int(port.Port)] = Target{Port: composeTarget(int(port.Port), int(port.TargetPort.IntVal), service.Ports)}
			}
		}
		r.Open(service.Ports...)
		c.addRoute(d, r)
	}
}

// isApp reports whether the Compose service is one of the pods under test.
func (p *Plan) isApp(service string) bool {
	return slices.ContainsFunc(p.Specs, func(s *podspec.Spec) bool { return p.composeName(s) == service })
}

func (p *Plan) composeName(spec *podspec.Spec) string {
	return cmp.Or(p.options.ComposeApp, spec.Workload.Name)
}

// dependsOn returns what the Compose file starts before the pod's own service.
func (c *catalog) dependsOn(spec *podspec.Spec) (needs []*Dependency) {
	for _, service := range c.plan.options.Compose {
		for _, d := range c.all {
			if service.Name == c.plan.composeName(spec) && d.Kind == Composed && slices.Contains(service.DependsOn, d.ComposeService) {
				needs = append(needs, d)
			}
		}
	}
	return needs
}

// composeTarget returns the container's port for a port of a Service that the
// container replaces. Its image may differ from the one in the input.
func composeTarget(port, targetPort int, declared []int) int {
	if targetPort != 0 && !slices.Contains(declared, port) {
		return targetPort
	}
	return port
}

// addExternals reads the values of --dependency. Port 0 stands for the port that
// the app uses, until choosePort has found it.
func (c *catalog) addExternals() error {
	var errs []error
	for _, arg := range c.plan.options.External {
		name, port, target, ok := parseExternal(arg)
		if !ok {
			errs = append(errs, text.Hint(fmt.Errorf("--dependency %q is not NAME=HOST:PORT", arg),
				"write the name that the app uses, then where it runs: --dependency db=localhost:5432"))
			continue
		}
		i := slices.IndexFunc(c.all, func(d *Dependency) bool { return d.Name == name })
		if i < 0 {
			d := &Dependency{Kind: External, Name: name, Asked: true, Reason: "--dependency names it"}
			c.addRoute(d, c.routeNamed(name))
			i, c.all = len(c.all), append(c.all, d)
		}
		ports := c.all[i].Routes[0].Ports
		if _, twice := ports[port]; twice {
			errs = append(errs, text.Hint(fmt.Errorf("--dependency names %s twice", name),
				"for several ports, give each one's number: --dependency %s:5432=localhost:15432", name))
		}
		ports[port] = target
	}
	return errors.Join(errs...)
}

// parseExternal reads NAME[:PORT]=HOST:PORT.
func parseExternal(arg string) (name string, port int, target Target, ok bool) {
	parsePort := func(s string) int {
		n, err := strconv.ParseUint(s, 10, 16)
		if err != nil {
			return 0
		}
		return int(n)
	}
	from, to, _ := strings.Cut(arg, "=")
	name, fromPort, hasPort := strings.Cut(strings.ToLower(from), ":")
	host, toPort, err := net.SplitHostPort(to)
	port, target = parsePort(fromPort), Target{host, parsePort(toPort)}
	validName := len(validation.IsDNS1123Subdomain(strings.ReplaceAll(name, "_", "-"))) == 0
	return name, port, target, err == nil && validName && host != "" && target.Port != 0 && (port != 0 || !hasPort)
}

// choosePort finds the port at which pods call an External dependency, if the
// user gave none. written holds the ports that follow its name in their settings,
// and variables the values of their variables such as DB_PORT.
func choosePort(d *Dependency, written, variables []int) error {
	r := d.Routes[0]
	target, ok := r.Ports[0]
	if !ok {
		return nil
	}
	delete(r.Ports, 0)
	if len(written) == 0 && r.Service != nil {
		for _, port := range podspec.TCPPorts(r.Service) {
			written = append(written, int(port.Port))
		}
	}
	written = slices.DeleteFunc(written, func(port int) bool { _, given := r.Ports[port]; return given })
	slices.Sort(written)
	switch written = slices.Compact(written); {
	case len(written) == 0:
		// The name leads to nothing else, so a port too many does no harm.
		guessed := map[int]Target{target.Port: target}
		for _, port := range variables {
			guessed[port] = target
		}
		maps.Copy(guessed, r.Ports)
		r.Ports = guessed
	case len(written) == 1:
		r.Ports[written[0]] = target
	case slices.Contains(written, target.Port):
		r.Ports[target.Port] = target
	default:
		address := net.JoinHostPort(target.Host, strconv.Itoa(target.Port))
		return text.Hint(fmt.Errorf("--dependency %s=%s: %[1]s has several ports: %[3]s", d.Name, address, strings.Trim(fmt.Sprint(written), "[]")),
			"say which one it is: --dependency %s:%d=%s", d.Name, written[0], address)
	}
	return nil
}

// MayCompose reports whether a service of the Compose file may be started because
// another depends on it. The app itself, and what the user left out or runs
// elsewhere, may not.
func (p *Plan) MayCompose(service string) bool {
	return !slices.Contains(p.options.Without, service) &&
		!p.isApp(service) &&
		!slices.ContainsFunc(p.Dependencies, func(d *Dependency) bool { return d.Kind == External && d.Name == service })
}
