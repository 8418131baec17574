package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A portMap holds --port: from a number or a name in the manifest, to a number.
type portMap struct {
	to   map[string]int32
	used map[string]bool
}

func parsePorts(args []string) (*portMap, error) {
	m := &portMap{to: map[string]int32{}, used: map[string]bool{}}
	for _, arg := range args {
		from, to, _ := strings.Cut(arg, "=")
		port, err := strconv.ParseUint(to, 10, 16)
		if from == "" || err != nil || port == 0 {
			return nil, text.Hint(fmt.Errorf("--port %q is not MANIFEST=ACTUAL", arg),
				"write the manifest's port or its name, then the one that your app uses here: --port 80=8080")
		}
		m.to[from] = int32(port)
	}
	return m, nil
}

// apply also changes the declared ports, because a probe may refer to one by name.
func (m *portMap) apply(c *corev1.Container) {
	if len(m.to) == 0 {
		return
	}
	names := map[int32]string{}
	for _, declared := range c.Ports {
		names[declared.ContainerPort] = declared.Name
	}
	remap := func(port *int32) {
		for _, from := range []string{strconv.Itoa(int(*port)), names[*port]} {
			if to, ok := m.to[from]; ok {
				*port, m.used[from] = to, true
				return
			}
		}
	}
	for i := range c.Ports {
		remap(&c.Ports[i].ContainerPort)
	}
	for _, port := range numericPorts(c) {
		remap(port)
	}
}

// numericPorts points at the port of each handler that gives one by number.
func numericPorts(c *corev1.Container) (ports []*int32) {
	for _, h := range podspec.Handlers(c) {
		switch {
		case h.HTTPGet != nil && h.HTTPGet.Port.Type == intstr.Int:
			ports = append(ports, &h.HTTPGet.Port.IntVal)
		case h.TCPSocket != nil && h.TCPSocket.Port.Type == intstr.Int:
			ports = append(ports, &h.TCPSocket.Port.IntVal)
		case h.GRPC != nil:
			ports = append(ports, &h.GRPC.Port)
		}
	}
	return ports
}

func (m *portMap) unused() error {
	var errs []error
	for _, from := range slices.Sorted(maps.Keys(m.to)) {
		if !m.used[from] {
			errs = append(errs, text.Hint(fmt.Errorf("--port %s=%d: the pod neither declares nor probes port %[1]s", from, m.to[from]),
				"the manifest's port comes first, then the one that your app uses here"))
		}
	}
	return errors.Join(errs...)
}

// HostPorts returns the ports that the pods on this host declare, probe, or serve
// a Service on.
func (p *Plan) HostPorts() (ports []int) {
	specs := slices.Clone(p.Specs)
	for _, d := range p.Dependencies {
		if d.Spec != nil && p.options.Local {
			specs = append(specs, d.Spec)
			for _, r := range d.Routes {
				for _, target := range r.Ports {
					ports = append(ports, target.Port)
				}
			}
		}
	}
	for _, spec := range specs {
		for _, c := range podspec.Containers(&spec.Pod.Spec) {
			ports = append(ports, podspec.DeclaredPorts(c)...)
			for _, h := range podspec.Handlers(c) {
				ports = append(ports, h.Port(c))
			}
		}
		for _, service := range spec.Services() {
			for _, port := range podspec.TCPPorts(service) {
				ports = append(ports, podspec.TargetPort(&spec.Pod.Spec, port))
			}
		}
	}
	return ports
}
