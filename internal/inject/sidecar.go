package inject

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

const (
	containerName = "sonde-relay"
	// envUndo holds an undoRecord. The relay never reads it.
	envUndo = "SONDE_UNDO"
	// nonRootUser is the user of distroless images, and of the sondelet image.
	nonRootUser = 65532
)

var initContainers = manifest.Path{}.Key("initContainers")

// A sidecar is the relay of one pod.
type sidecar struct {
	index  int // among the init containers
	port   int
	config relay.Config
	undo   undoRecord
}

// An undoRecord holds what an undo needs besides the relay's configuration. It is
// stored in manifests, so every later release must read it.
type undoRecord struct {
	Version int `json:"version"`
	// PortNames are the names that were resolved, by route.
	PortNames map[string]string `json:"portNames,omitempty"`
	// Spellings hold the original text, by route, of each probe that an undo would
	// otherwise format differently. They also hold the text of an empty initContainers.
	Spellings map[string]string `json:"spellings,omitempty"`
}

const undoVersion = 1

func newUndoRecord() undoRecord {
	return undoRecord{Version: undoVersion, PortNames: map[string]string{}, Spellings: map[string]string{}}
}

func (r undoRecord) saveSpelling(key, spelling string) {
	if spelling != "" {
		r.Spellings[key] = spelling
	}
}

// String is empty if there is nothing to record.
func (r undoRecord) String() string {
	if len(r.PortNames)+len(r.Spellings) == 0 {
		return ""
	}
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // strings always encode
	return strings.TrimSpace(b.String())
}

// IsRelay reports whether c is the sidecar that Inject adds.
func IsRelay(c *corev1.Container) bool {
	return c.Name == containerName && slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == relay.EnvProbers })
}

// findSidecar returns the pod's relay, or nil. The errors are its variables that
// cannot be read; they have a Field and no Position.
func findSidecar(spec *corev1.PodSpec) (s *sidecar, errs []*manifest.Error) {
	index := slices.IndexFunc(spec.InitContainers, func(c corev1.Container) bool { return IsRelay(&c) })
	if index < 0 {
		return nil, nil
	}
	c := &spec.InitContainers[index]
	s = &sidecar{index: index, port: listenPort(c.Args), undo: newUndoRecord()}
	for i, variable := range c.Env {
		if err := s.readVariable(variable); err != nil {
			errs = append(errs, &manifest.Error{Message: err.Error(), Hint: text.HintOf(err), Field: initContainers.Index(index).Key("env").Index(i)})
		}
	}
	return s, errs
}

func (s *sidecar) readVariable(variable corev1.EnvVar) (err error) {
	value := manifest.Expand(variable.Value, func(string) (string, bool) { return "", false })
	switch variable.Name {
	case relay.EnvProbers:
		if variable.ValueFrom != nil {
			return text.Hint(fmt.Errorf("%s comes from valueFrom, and cannot be read here", variable.Name), "write its value in place")
		}
		if s.config, err = relay.DecodeConfig(value); err != nil {
			return fmt.Errorf("%s: %w", variable.Name, err)
		}
	case envUndo:
		if json.Unmarshal([]byte(value), &s.undo) != nil || s.undo.Version > undoVersion {
			return text.Hint(fmt.Errorf("%s is damaged, or from a later release", variable.Name),
				"use the release of Sonde that wrote it, or delete it and lose only port names and layout")
		}
	}
	return nil
}

// listenPort returns the port in the relay's arguments, or the default.
func listenPort(args []string) int {
	for i, arg := range args {
		address, found := strings.CutPrefix(arg, "--listen=")
		if i > 0 && args[i-1] == "--listen" {
			found = true
		}
		_, digits, _ := net.SplitHostPort(address)
		if port, err := strconv.Atoi(digits); found && err == nil {
			return port
		}
	}
	return relay.DefaultPort
}

// container is a corev1.Container with its fields in the usual order of a manifest.
type container struct {
	Name            string                        `json:"name"`
	Image           string                        `json:"image"`
	Args            []string                      `json:"args"`
	RestartPolicy   corev1.ContainerRestartPolicy `json:"restartPolicy"`
	Env             []corev1.EnvVar               `json:"env"`
	Ports           []corev1.ContainerPort        `json:"ports"`
	LivenessProbe   corev1.Probe                  `json:"livenessProbe"`
	Resources       corev1.ResourceRequirements   `json:"resources"`
	SecurityContext corev1.SecurityContext        `json:"securityContext"`
}

// livenessProbe returns the relay's only probe.
//
// Istio sends the network probes of init containers through its own proxy
// (patchRewriteProbe in pkg/kube/inject). Unless that proxy is a native sidecar,
// it starts only after the init containers. A startup probe on the relay would
// then never pass, so there is none. This probe fails until the proxy is up, so
// it waits ten minutes: the kubelet restarts a container that ran that long without back-off.
//
// Istio leaves exec probes alone, but the path of the binary in the image is not known.
func livenessProbe(port int) corev1.Probe {
	return corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: relay.LivePath, Port: intstr.FromInt(port)}},
		InitialDelaySeconds: 600,
		TimeoutSeconds:      5,
	}
}

// hasStartupProbeOfV1 reports whether the relay's container has the startup probe
// that the first release gave it.
func hasStartupProbeOfV1(c *corev1.Container) bool {
	return c.StartupProbe != nil && c.StartupProbe.HTTPGet != nil && c.StartupProbe.HTTPGet.Path == relay.LivePath
}

func (s *sidecar) container(image string, resources corev1.ResourceRequirements) container {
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
		LivenessProbe: livenessProbe(s.port),
		Resources:     resources,
		SecurityContext: corev1.SecurityContext{
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsUser:                new(int64(nonRootUser)),
			RunAsGroup:               new(int64(nonRootUser)),
			RunAsNonRoot:             new(true),
			ReadOnlyRootFilesystem:   new(true),
			AllowPrivilegeEscalation: new(false),
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	if s.port != relay.DefaultPort {
		c.Args = append(c.Args, "--listen=:"+strconv.Itoa(s.port))
	}
	if undo := s.undo.String(); undo != "" {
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
