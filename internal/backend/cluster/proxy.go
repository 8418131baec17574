//go:build unix

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
)

// checkPort is on each proxy's Service, to see that it works without counting as a use.
const checkPort = 65535

// proxies stand between one pod and its dependencies, from its start: a connection that is open
// cannot be reset or held later without a privilege. The pod finds them through its hostAliases.
type proxies struct {
	backend *Backend
	all     []*proxy
}

// A proxy is one name of a dependency. It is a Service that leads to ports of the agent.
type proxy struct {
	dependency string
	hosts      []string
	// variable is the one in which the kubelet gives the Service's address, or "".
	variable string
	// ports are the agent's. The first is for checkPort.
	ports   []netip.AddrPort
	service *object
}

func (ps *proxies) open(ctx context.Context, d scenario.Deployment) error {
	b := ps.backend
	for _, dep := range b.dependencies {
		for _, route := range dep.routes {
			hasOtherProtocol := route.Service != nil && len(podspec.TCPPorts(route.Service)) < len(route.Service.Spec.Ports)
			if hasOtherProtocol || len(route.Ports) == 0 || (route.Direct() && slices.Contains(d.Unproxied, dep.name)) {
				continue
			}
			for _, name := range b.namesOf(dep, route) {
				if err := ps.add(ctx, dep.name, name, route); err != nil {
					return err
				}
			}
		}
	}
	for _, f := range d.Faults {
		if err := ps.setFault(f.Dependency, f.Fault); err != nil {
			return err
		}
	}
	// A pod that cannot reach itself through a Service makes this wait in vain, and no harm is done.
	const patience = 10 * time.Second
	_, err := b.namespace.Await(ctx, patience, func() (bool, error) {
		return !slices.ContainsFunc(ps.all, func(p *proxy) bool {
			ip, _ := clusterIPOf(p.service)
			return !b.namespace.Reaches(ctx, netip.AddrPortFrom(ip, checkPort).String())
		}), nil
	})
	return err
}

// namesOf returns the route's name, and for the first pod of a StatefulSet also those of the others.
func (b *Backend) namesOf(d dependency, route *plan.Route) []string {
	names := []string{route.Name}
	o := b.installed.find(d.workload)
	if service, isFirst := strings.CutPrefix(route.Name, d.workload.GetName()+"-0."); isFirst && o != nil {
		for i := 1; i < b.installed.wanted(o); i++ {
			names = append(names, fmt.Sprintf("%s-%d.%s", d.workload.GetName(), i, service))
		}
	}
	return names
}

func (ps *proxies) add(ctx context.Context, dependency, name string, route *plan.Route) (err error) {
	b := ps.backend
	n, spec := b.namespace, b.subject.Spec
	p := &proxy{dependency: dependency, hosts: podspec.DNSNames(name, n.Name, n.Name)}
	ps.all = append(ps.all, p)
	for _, host := range b.plan.Hosts(spec, route) {
		host = b.plan.Names(spec.Set).Rewrite(strings.Replace(host, route.Name, name, 1))
		if !strings.HasSuffix(host, ".") && !slices.Contains(p.hosts, host) {
			p.hosts = append(p.hosts, host)
		}
	}
	backend := name // the agent looks it up for each connection
	if ip, ok := b.clusterIP(name); ok {
		backend, p.variable = ip.String(), podspec.VariablePrefix(name)+"_SERVICE_HOST"
	}
	service := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, GenerateName: "sonde-proxy-"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{observe.GroupLabel: n.Agent.Group.Label}},
	}
	for _, number := range append([]int{checkPort}, slices.Sorted(maps.Keys(route.Ports))...) {
		port := n.Agent.NextPort()
		if err := n.Agent.OpenPort(port); err != nil {
			return err
		}
		if p.ports = append(p.ports, port); number == checkPort {
			err = n.Agent.SetFault(port, node.Fault{Kind: node.FaultHang})
		} else {
			err = n.Agent.SetBackend(port, net.JoinHostPort(backend, strconv.Itoa(number)))
		}
		if err != nil {
			return err
		}
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: fmt.Sprint("tcp-", number), Port: int32(number), TargetPort: intstr.FromInt(int(port.Port())),
		})
	}
	p.service, err = b.installed.create(ctx, write.From(service))
	return err
}

// use sends the pod's connections through the proxies.
func (ps *proxies) use(pod *corev1.PodSpec) {
	for _, p := range ps.all {
		ip, _ := clusterIPOf(p.service)
		pod.HostAliases = append(pod.HostAliases, corev1.HostAlias{IP: ip.String(), Hostnames: p.hosts})
		for _, c := range podspec.Containers(pod) {
			own := slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == p.variable })
			if p.variable != "" && !own && *cmp.Or(pod.EnableServiceLinks, new(true)) {
				c.Env = slices.Insert(c.Env, 0, corev1.EnvVar{Name: p.variable, Value: ip.String()})
			}
		}
	}
}

func (ps *proxies) setFault(dependency string, fault node.Fault) (err error) {
	for _, p := range ps.all {
		for _, port := range p.ports[1:] {
			if p.dependency == dependency {
				err = cmp.Or(err, ps.backend.namespace.Agent.SetFault(port, fault))
			}
		}
	}
	return err
}

func (ps *proxies) uses() (map[string]node.Use, error) {
	uses := map[string]node.Use{}
	for _, p := range ps.all {
		for _, port := range p.ports[1:] {
			use, err := ps.backend.namespace.Agent.Use(port)
			if err != nil {
				return nil, err
			}
			uses[p.dependency] = uses[p.dependency].Add(use)
		}
	}
	return uses, nil
}

func (ps *proxies) close(ctx context.Context) (err error) {
	for _, p := range ps.all {
		err = errors.Join(err, ps.backend.installed.remove(ctx, noGrace, p.service))
		for _, port := range p.ports {
			err = errors.Join(err, ps.backend.namespace.Agent.ClosePort(port))
		}
	}
	return err
}
