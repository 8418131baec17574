package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A catalog holds everything that could be a dependency, and its names.
type catalog struct {
	plan *Plan
	set  *manifest.Set
	all  []*Dependency
	// byLabel finds routes by the first label of their names.
	byLabel map[string][]entry
	// byVariable finds a Service by the start of its variables' names.
	byVariable map[string][]entry
	// taken holds the Services that already have a route.
	taken map[*corev1.Service]bool
}

type entry struct {
	dependency *Dependency
	route      *Route
}

// newCatalog gives each name to one dependency. --dependency wins over --compose,
// and --compose wins over the input.
func (p *Plan) newCatalog(set *manifest.Set) (*catalog, error) {
	c := p.emptyCatalog(set)
	if err := c.addExternals(); err != nil {
		return nil, err
	}
	c.addComposeServices()
	c.addWorkloads()
	return c, nil
}

func (p *Plan) emptyCatalog(set *manifest.Set) *catalog {
	return &catalog{
		plan: p, set: set,
		byLabel: map[string][]entry{}, byVariable: map[string][]entry{}, taken: map[*corev1.Service]bool{},
	}
}

func (c *catalog) addRoute(d *Dependency, r *Route) {
	d.Routes = append(d.Routes, r)
	for _, name := range append([]string{r.Name}, r.aliases...) {
		label, _, _ := strings.Cut(name, ".")
		c.byLabel[label] = append(c.byLabel[label], entry{d, r})
	}
	if r.Service != nil {
		c.taken[r.Service] = true
		prefix := podspec.VariablePrefix(r.Name)
		c.byVariable[prefix] = append(c.byVariable[prefix], entry{d, r})
	}
}

// routeNamed returns a route for a name from outside the input. If the input has
// a Service of that name, the route replaces it.
func (c *catalog) routeNamed(name string) *Route {
	namespace := c.plan.Specs[0].Pod.Namespace
	r := &Route{Name: name, Ports: map[int]Target{}}
	for _, service := range slices.Backward(c.plan.Specs[0].Set.Services) {
		if !c.taken[service] && slices.Contains(podspec.DNSNames(service.Name, service.Namespace, namespace), name) {
			r.Name, r.Namespace, r.Service = service.Name, service.Namespace, service
			return r
		}
	}
	if !strings.Contains(name, ".") {
		r.Namespace = namespace
	}
	return r
}

func (c *catalog) addWorkloads() {
	var pods []*Dependency
	for _, w := range c.set.Workloads {
		if !c.inScope(func(s *manifest.Set) bool { return slices.Contains(s.Workloads, w) }) {
			continue
		}
		d := &Dependency{Name: w.Name, workload: w, Spec: c.plan.dependencySpec(w)}
		if i := slices.IndexFunc(c.plan.Specs, func(s *podspec.Spec) bool { return s.Workload == w }); i >= 0 && c.plan.options.Together {
			d.Kind, d.Spec = Peer, c.plan.Specs[i]
		} else if runsOnce(w) {
			d.Kind = Job
		}
		pods = append(pods, d)
	}
	c.all = append(c.all, pods...)
	for _, service := range c.set.Services {
		if c.taken[service] || !c.inScope(func(s *manifest.Set) bool { return sees(s, service) }) {
			continue
		}
		selected := slices.DeleteFunc(slices.Clone(pods), func(d *Dependency) bool {
			return runsOnce(d.workload) || !podspec.Selects(service, d.Spec.Pod) || !sees(d.Spec.Set, service)
		})
		if len(selected) == 0 {
			c.addServiceWithoutPods(service)
			continue
		}
		best := slices.MaxFunc(selected, func(a, b *Dependency) int { return slices.Compare(c.fitness(a, service), c.fitness(b, service)) })
		c.addRoute(best, serviceRoute(service, best.Spec.Pod))
		for _, d := range selected {
			if pod := &d.Spec.Pod.Spec; pod.Hostname != "" && pod.Subdomain == service.Name {
				r := directRoute(service, d.Spec.Pod)
				r.Name = pod.Hostname + "." + service.Name
				c.addRoute(d, r)
			}
		}
	}
}

// inScope reports whether any pod under test is deployed with a set that passes the test.
func (c *catalog) inScope(test func(*manifest.Set) bool) bool {
	return slices.ContainsFunc(c.plan.Specs, func(s *podspec.Spec) bool { return test(s.Set) })
}

// sees reports whether the Service is the one that has its name in the set.
func sees(set *manifest.Set, service *corev1.Service) bool {
	return set.Service(service.Namespace, service.Name) == service
}

func runsOnce(w *manifest.Workload) bool {
	return w.Kind == "Job" || w.Kind == "CronJob" || w.Pod.Spec.RestartPolicy != "" && w.Pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
}

func scaledToZero(w *manifest.Workload) bool {
	return w.Controller.Replicas != nil && *w.Controller.Replicas == 0
}

// fitness ranks the workloads that one Service selects. Charts often give a
// worker the labels of the web server, and only the server declares the port.
func (c *catalog) fitness(d *Dependency, service *corev1.Service) []int {
	pod := &d.Spec.Pod.Spec
	declaresPort := slices.ContainsFunc(podspec.TCPPorts(service), func(port corev1.ServicePort) bool {
		return slices.Contains(declaredPorts(pod), podspec.TargetPort(pod, port))
	})
	var ranks []int
	for _, good := range []bool{!scaledToZero(d.workload), declaresPort, c.plan.underTest(d.workload)} {
		if ranks = append(ranks, 0); good {
			ranks[len(ranks)-1] = 1
		}
	}
	return ranks
}

func (c *catalog) addServiceWithoutPods(service *corev1.Service) {
	why := "it selects no workload of the input"
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		why = "it is another name for " + service.Spec.ExternalName
	}
	d := &Dependency{Name: service.Name, Err: text.Hint(errors.New(why), "if it already runs somewhere, add --dependency %s=HOST:PORT", service.Name)}
	c.addRoute(d, &Route{Name: service.Name, Namespace: service.Namespace, Service: service, origin: service})
	c.all = append(c.all, d)
}

// named returns the dependencies that a flag's value names.
func (c *catalog) named(flag, name string) ([]*Dependency, error) {
	found := slices.DeleteFunc(slices.Clone(c.all), func(d *Dependency) bool { return !d.HasName(name) })
	if len(found) == 0 {
		found = c.jobWithStem(name)
	}
	if len(found) > 0 {
		return found, nil
	}
	names := map[string]bool{}
	for _, d := range c.all {
		if len(d.Routes) > 0 || d.workload == nil || !c.plan.underTest(d.workload) {
			names[d.Name] = true
		}
		for _, r := range d.Routes {
			names[r.serviceName()] = true
		}
	}
	return nil, text.Hint(fmt.Errorf("%s: no Service or workload is named %q", flag, name),
		"the input has %s", cmp.Or(listNames(slices.Sorted(maps.Keys(names))), "no other"))
}
