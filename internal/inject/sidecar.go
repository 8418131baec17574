package inject

import (
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/manifest"
)

const (
	containerName = "sonde-relay"
	// envUndo holds a record. The relay never reads it.
	envUndo = "SONDE_UNDO"
	// nobody is the user of distroless images, and of ours.
	nobody = 65532
)

var initContainers = manifest.Path{}.Key("initContainers")

// A sidecar is the relay of one pod.
type sidecar struct {
	index  int // among the init containers
	port   int
	config relay.Config
	record record
}

// A record is what an undo needs beyond the relay's configuration. Like that, it
// is stored in manifests, and every later release must read it.
type record struct {
	Version int `json:"version"`
	// PortNames are the names that were resolved, by route.
	PortNames map[string]string `json:"portNames,omitempty"`
	// Spellings are the text of each probe, by route, that an undo would otherwise
	// write in another way; and that of an empty initContainers.
	Spellings map[string]string `json:"spellings,omitempty"`
}

const recordVersion = 1

func newRecord() record {
	return record{Version: recordVersion, PortNames: map[string]string{}, Spellings: map[string]string{}}
}

func (r record) keep(key, spelling string) {
	if spelling != "" {
		r.Spellings[key] = spelling
	}
}

// String is empty if there is nothing to record.
func (r record) String() string {
	if len(r.PortNames)+len(r.Spellings) == 0 {
		return ""
	}
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // strings always encode
	return strings.TrimSpace(b.String())
}

// sidecar returns the relay that the pod has, or nil.
func (p *pod) sidecar() *sidecar {
	index := p.sidecarIndex()
	if index < 0 {
		return nil
	}
	s := &sidecar{index: index, port: p.sidecarPort(), record: newRecord()}
	for i, variable := range p.Pod.Spec.InitContainers[index].Env {
		at := initContainers.Index(index).Key("env").Index(i)
		value := manifest.Expand(variable.Value, func(string) (string, bool) { return "", false })
		switch variable.Name {
		case relay.EnvProbers:
			var err error
			s.config, err = relay.ParseConfig(value)
			if fault, ok := errors.AsType[*relay.ConfigError](err); ok {
				p.refuse(at, fault.Hint, "%s: %v", variable.Name, err)
			} else if variable.ValueFrom != nil {
				p.refuse(at, "write its value in place", "%s comes from valueFrom, and cannot be read here", variable.Name)
			}
		case envUndo:
			if err := json.Unmarshal([]byte(value), &s.record); err != nil || s.record.Version > recordVersion {
				p.refuse(at, "use the release of Sonde that wrote it, or delete it and lose only port names and layout", "%s is damaged, or from a later release", variable.Name)
			}
		}
	}
	return s
}

func (p *pod) sidecarIndex() int {
	return slices.IndexFunc(p.Pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == containerName && slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == relay.EnvProbers })
	})
}

// sidecarPort returns the port of the relay that the pod has, or -1.
func (p *pod) sidecarPort() int {
	index := p.sidecarIndex()
	if index < 0 {
		return -1
	}
	args := p.Pod.Spec.InitContainers[index].Args
	for i, arg := range args {
		address, found := strings.CutPrefix(arg, "--listen=")
		if i > 0 && args[i-1] == "--listen" {
			found = true
		}
		_, text, _ := net.SplitHostPort(address)
		if port, err := strconv.Atoi(text); found && err == nil {
			return port
		}
	}
	return relay.DefaultPort
}

// container has core/v1's fields in the order in which people look for them.
type container struct {
	Name            string                        `json:"name"`
	Image           string                        `json:"image"`
	Args            []string                      `json:"args"`
	RestartPolicy   corev1.ContainerRestartPolicy `json:"restartPolicy"`
	Env             []corev1.EnvVar               `json:"env"`
	Ports           []corev1.ContainerPort        `json:"ports"`
	StartupProbe    corev1.Probe                  `json:"startupProbe"`
	LivenessProbe   corev1.Probe                  `json:"livenessProbe"`
	Resources       corev1.ResourceRequirements   `json:"resources"`
	SecurityContext corev1.SecurityContext        `json:"securityContext"`
}

func (s *sidecar) container(image string, spec *corev1.PodSpec) container {
	alive := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: relay.LivePath, Port: intstr.FromInt(s.port)}}
	c := container{
		Name: containerName, Image: image, Args: []string{"relay"}, RestartPolicy: corev1.ContainerRestartPolicyAlways,
		Env: []corev1.EnvVar{
			literal(relay.EnvProbers, s.config.String()),
			fromField(relay.EnvPodIP, "status.podIP"),
			fromField(relay.EnvPodName, "metadata.name"),
			fromField(relay.EnvPodNamespace, "metadata.namespace"),
			fromField(relay.EnvPodUID, "metadata.uid"),
		},
		// With hostNetwork, a declared port keeps the scheduler from putting two relays on one node.
		Ports:         []corev1.ContainerPort{{Name: containerName, ContainerPort: int32(s.port)}},
		StartupProbe:  corev1.Probe{ProbeHandler: alive, PeriodSeconds: 1, FailureThreshold: 60},
		LivenessProbe: corev1.Probe{ProbeHandler: alive, TimeoutSeconds: 5},
		Resources:     resources(spec),
		SecurityContext: corev1.SecurityContext{
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsUser:                new(int64(nobody)),
			RunAsGroup:               new(int64(nobody)),
			RunAsNonRoot:             new(true),
			ReadOnlyRootFilesystem:   new(true),
			AllowPrivilegeEscalation: new(false),
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	if s.port != relay.DefaultPort {
		c.Args = append(c.Args, "--listen=:"+strconv.Itoa(s.port))
	}
	if undo := s.record.String(); undo != "" {
		c.Env = append(c.Env, literal(envUndo, undo))
	}
	return c
}

// literal doubles each $, since the kubelet expands $(NAME) and $$ in a value.
func literal(name, value string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: strings.ReplaceAll(value, "$", "$$")}
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

// resources has a limit only where every container has one, as a quota may
// demand. It keeps a pod in the Guaranteed class, whose requests equal its limits.
func resources(spec *corev1.PodSpec) corev1.ResourceRequirements {
	r := corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
	}
	guaranteed := true
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for name := range r.Requests {
			limit, limited := c.Resources.Limits[name]
			if !limited {
				delete(r.Limits, name)
			}
			guaranteed = guaranteed && limited && limit.Equal(c.Resources.Requests[name])
		}
	}
	if guaranteed {
		r.Requests = r.Limits
	}
	return r
}
