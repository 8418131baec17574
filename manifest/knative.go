package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// This file turns the template of a Knative Service into the pod that Knative
// Serving makes from it with its default configuration. Comments name the
// functions of knative/serving that it follows.

const (
	knativeDefaultPort    = 8080
	knativeDefaultTimeout = 300
	// knativePortName is the name that the serving port has in the pod.
	knativePortName = "user-port"
)

var (
	// knativeVariables are set in every container, as in getKnativeEnvVar.
	knativeVariables = []string{"K_REVISION", "K_CONFIGURATION", "K_SERVICE"}
	// knativeReservedPorts are those of queue-proxy.
	knativeReservedPorts = []int32{8008, 8012, 8013, 8022, 9090, 9091}
)

// Knative reports whether the workload belongs to Knative Serving. Its Pod then
// has Knative's defaults and changes, and its Problems what Knative rejects.
func (w *Workload) Knative() bool { return strings.HasPrefix(w.APIVersion, "serving.knative.dev/") }

// applyKnative runs before the API server's defaults, because Knative tells a
// setting that is left out from one that has the default value.
func (b *builder) applyKnative() {
	spec := &b.Pod.Spec
	for i := range spec.Containers {
		if c := &spec.Containers[i]; c.Name == "" {
			if c.Name = "user-container"; len(spec.Containers) > 1 {
				c.Name += fmt.Sprintf("-%d", i)
			}
		}
	}
	if b.forCloudRun() {
		for i := range spec.Containers {
			completeForCloudRun(&spec.Containers[i], isServing(spec, &spec.Containers[i]))
		}
		return
	}
	b.validateKnativePod()
	// A probe on a sidecar is valid only with multi-container-probing, which also
	// lets the liveness probe choose its port.
	customPorts := slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return !isServing(spec, &c) && probesOf(&c) != nil })
	for i := range spec.Containers {
		c, at := &spec.Containers[i], Path{}.Key(keyContainers).Index(i)
		serving := isServing(spec, c)
		b.validateKnativeContainer(at, c, serving)
		if serving {
			b.rewriteServingContainer(at, c, customPorts)
		}
		b.rewriteKnativeContainer(at, c)
	}
	var timeout int64
	decodeInto(&decoder{parameters: b.object.parameters}, b.find(b.site.path.Key("timeoutSeconds")), &timeout)
	if timeout < 0 { // the upper limit is a setting of the cluster
		b.reject(Path{}.Key("timeoutSeconds"), field.Invalid(nil, timeout, "Knative does not allow a negative timeout"), "remove it")
	}
	spec.TerminationGracePeriodSeconds = new(cmp.Or(max(timeout, 0), knativeDefaultTimeout)) // BuildPodSpec
}

// isServing reports whether c is the container that gets the requests.
func isServing(spec *corev1.PodSpec, c *corev1.Container) bool {
	return len(spec.Containers) == 1 || len(c.Ports) > 0
}

// servingPort gives the port its default number, and returns the number.
func servingPort(c *corev1.Container) int32 {
	if len(c.Ports) == 0 {
		return knativeDefaultPort
	}
	c.Ports[0].ContainerPort = cmp.Or(c.Ports[0].ContainerPort, knativeDefaultPort)
	return c.Ports[0].ContainerPort
}

// forCloudRun reports whether the object is for Google's Cloud Run, which has
// Knative's API and rules of its own.
func (b *builder) forCloudRun() bool {
	keys := slices.Concat(slices.Collect(maps.Keys(b.Annotations)), slices.Collect(maps.Keys(b.Pod.Annotations)))
	return yamldoc.Get(b.object.node, "metadata", "labels", "cloud.googleapis.com/location") != nil ||
		slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "run.googleapis.com/") })
}

func completeForCloudRun(c *corev1.Container, serving bool) {
	port := servingPort(c)
	for _, p := range probesOf(c) {
		fillPort(p.Probe, port)
	}
	if serving {
		c.Env = append(c.Env, corev1.EnvVar{Name: "PORT", Value: strconv.Itoa(int(port))})
	}
}

// fillPort gives a probe the port if it names none.
func fillPort(p *corev1.Probe, number int32) {
	if _, port := namedPort(p); port != nil {
		*port = cmp.Or(*port, intstr.FromInt32(number))
	} else if p.GRPC != nil {
		p.GRPC.Port = cmp.Or(p.GRPC.Port, number)
	}
}

// namedPort returns the key and the port of a handler whose port can be a name.
func namedPort(p *corev1.Probe) (handler string, port *intstr.IntOrString) {
	switch {
	case p == nil:
	case p.HTTPGet != nil:
		return "httpGet", &p.HTTPGet.Port
	case p.TCPSocket != nil:
		return "tcpSocket", &p.TCPSocket.Port
	}
	return "", nil
}

// rewriteServingContainer follows applyUserContainerDefaultReadinessProbe,
// makeServingContainer and makeQueueContainer.
func (b *builder) rewriteServingContainer(at Path, c *corev1.Container, customPorts bool) {
	serving := servingPort(c)
	c.Env = append(c.Env, corev1.EnvVar{Name: "PORT", Value: strconv.Itoa(int(serving))})

	c.ReadinessProbe = cmp.Or(c.ReadinessProbe, &corev1.Probe{})
	if c.ReadinessProbe.ProbeHandler == (corev1.ProbeHandler{}) {
		c.ReadinessProbe.TCPSocket = &corev1.TCPSocketAction{}
	}
	if _, port := namedPort(c.ReadinessProbe); port != nil && port.Type == intstr.String {
		*port = intstr.IntOrString{}
	}
	fillPort(c.ReadinessProbe, serving)

	if handler, port := namedPort(c.LivenessProbe); port != nil && (port.IntVal == 0 || !customPorts) {
		if port.IntVal != 0 && port.IntVal != serving {
			b.warnKnative(at.Key(keyLiveness, handler, "port"), fmt.Sprintf("Knative replaces port %d with the serving port, %d", port.IntVal, serving),
				"serve the liveness path on the serving port, or turn on Knative's multi-container-probing")
		}
		*port = intstr.FromInt32(serving)
	}
	// Knative renames the port and leaves the startup probe alone, so the kubelet
	// does not find the name. Elsewhere the name is kept, for Sonde's --port flag.
	if _, port := namedPort(c.StartupProbe); port != nil && port.Type == intstr.String && len(c.Ports) > 0 {
		c.Ports[0].Name = knativePortName
	}
}

// rewriteKnativeContainer follows makeContainer and applyReadinessProbeDefaults.
func (b *builder) rewriteKnativeContainer(at Path, c *corev1.Container) {
	for _, name := range knativeVariables {
		value := b.Name
		if name == "K_REVISION" && b.Kind != "Revision" {
			value += "-00001"
		}
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	}
	var host *string
	handler, _ := namedPort(c.ReadinessProbe)
	switch handler {
	case "httpGet":
		host = &c.ReadinessProbe.HTTPGet.Host
	case "tcpSocket":
		host = &c.ReadinessProbe.TCPSocket.Host
	default:
		return
	}
	if *host != "" && !IsLoopback(*host) {
		b.warnKnative(at.Key(keyReadiness, handler, "host"), "Knative ignores the host, and connects to 127.0.0.1 in the pod", "remove host")
	}
	*host = ""
}

// probedByQueueProxy reports whether h is the readiness handler of a container
// that Knative made. Knative's queue-proxy runs that one, from inside the pod.
func probedByQueueProxy(c *corev1.Container, h corev1.ProbeHandler) bool {
	missing := func(name string) bool {
		return !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
	}
	return c.ReadinessProbe != nil && h == c.ReadinessProbe.ProbeHandler && !slices.ContainsFunc(knativeVariables, missing)
}

// hasQueueProxyTimeout reports whether queue-proxy waits for the probe's answer with a
// timeout of its own. Knative's applyReadinessProbeDefaults then leaves timeoutSeconds at 0.
func hasQueueProxyTimeout(c *corev1.Container, p *corev1.Probe) bool {
	return p == c.ReadinessProbe && p.PeriodSeconds == 0 && (p.HTTPGet != nil || p.GRPC != nil) && probedByQueueProxy(c, p.ProbeHandler)
}

func (b *builder) warnKnative(at Path, message, hint string) {
	b.Warnings = append(b.Warnings, &Error{
		Position: b.positionIn(b.root, b.Locate(at)), Message: b.fromObject(at).String() + ": " + message, Hint: hint, Field: at,
	})
}

func (b *builder) forbidForKnative(at Path, hint string) {
	b.reject(at, field.Forbidden(nil, "Knative does not allow this field"), hint)
}

// forbidKnativeFields rejects the fields that are set. The keys of isSet are their names.
func (b *builder) forbidKnativeFields(at Path, isSet map[string]bool) {
	for _, key := range slices.Sorted(maps.Keys(isSet)) {
		if isSet[key] {
			b.forbidForKnative(at.Key(key), "remove it")
		}
	}
}

// validateKnativePod follows PodSpecMask and validateContainersPorts. Fields
// that a feature flag can allow are accepted.
func (b *builder) validateKnativePod() {
	spec := &b.Pod.Spec
	if spec.TerminationGracePeriodSeconds != nil {
		b.forbidForKnative(Path{}.Key("terminationGracePeriodSeconds"), "set timeoutSeconds here: Knative uses it as the grace period")
	}
	b.forbidKnativeFields(Path{}, map[string]bool{
		"activeDeadlineSeconds":        spec.ActiveDeadlineSeconds != nil,
		"automountServiceAccountToken": spec.AutomountServiceAccountToken != nil && *spec.AutomountServiceAccountToken,
		"hostname":                     spec.Hostname != "",
		"nodeName":                     spec.NodeName != "",
		"priority":                     spec.Priority != nil,
		"readinessGates":               len(spec.ReadinessGates) > 0,
		"restartPolicy":                spec.RestartPolicy != "",
		"subdomain":                    spec.Subdomain != "",
	})
	ports := 0
	for i, c := range spec.Containers {
		if ports += len(c.Ports); ports > 1 && len(c.Ports) > 0 {
			b.reject(Path{}.Key(keyContainers).Index(i).Key("ports"), field.Forbidden(nil, "Knative allows one port in all the containers"),
				"declare only the port that serves requests")
		}
	}
	if ports == 0 && len(spec.Containers) > 1 {
		b.reject(Path{}.Key(keyContainers).Index(0).Key("ports"), field.Required(nil, "Knative needs a port to know which container serves"),
			"declare the port in the container that serves requests")
	}
	for i, c := range spec.InitContainers {
		if IsSidecar(&c) {
			b.forbidForKnative(Path{}.Key(keyInitContainers).Index(i).Key("restartPolicy"), "list the sidecar under containers")
		}
	}
}

// validateKnativeContainer follows ContainerMask, validateContainerPorts and validateEnv.
func (b *builder) validateKnativeContainer(at Path, c *corev1.Container, serving bool) {
	if c.Lifecycle != nil {
		b.forbidForKnative(at.Key(keyLifecycle), "remove it: Knative adds its own preStop hook, which waits for open requests")
		c.Lifecycle = nil
	}
	b.forbidKnativeFields(at, map[string]bool{"stdin": c.Stdin, "stdinOnce": c.StdinOnce, "tty": c.TTY, "volumeDevices": len(c.VolumeDevices) > 0})
	if c.Name == "queue-proxy" {
		b.reject(at.Key("name"), field.Invalid(nil, c.Name, "Knative reserves this name"), "rename the container")
	}
	for i, v := range c.Env {
		if slices.Contains(knativeVariables, v.Name) || (serving && v.Name == "PORT") {
			b.reject(at.Key("env").Index(i).Key("name"), field.Invalid(nil, v.Name, "Knative reserves this variable"),
				"remove it: Knative sets it, and takes PORT from containerPort")
		}
	}
	portName := "http"
	if len(c.Ports) > 0 {
		port, at := c.Ports[0], at.Key("ports").Index(0)
		if portName = cmp.Or(port.Name, portName); port.Name != "" {
			oneOf(b, at.Key("name"), port.Name, "h2c", "http1")
		}
		b.forbidKnativeFields(at, map[string]bool{"hostIP": port.HostIP != "", "hostPort": port.HostPort != 0})
		if port.Protocol == corev1.ProtocolUDP || port.Protocol == corev1.ProtocolSCTP {
			b.reject(at.Key("protocol"), field.Invalid(nil, string(port.Protocol), "Knative serves only TCP"), "remove it")
		}
		if slices.Contains(knativeReservedPorts, port.ContainerPort) {
			b.reject(at.Key("containerPort"), field.Invalid(nil, port.ContainerPort, "Knative reserves this port"), "listen on another port")
		}
	}
	for _, p := range probesOf(c) {
		b.validateKnativeProbe(at.Key(p.key), p, serving, portName)
	}
}

// validateKnativeProbe follows validateProbe and validateReadinessProbe.
func (b *builder) validateKnativeProbe(at Path, p keyedProbe, serving bool, portName string) {
	if p.key == keyReadiness && p.PeriodSeconds == 0 {
		const detail, hint = "Knative does not allow this field without periodSeconds", "set periodSeconds too, or remove the field"
		if p.TimeoutSeconds != 0 {
			b.reject(at.Key("timeoutSeconds"), field.Forbidden(nil, detail), hint)
		}
		if p.FailureThreshold != 0 {
			b.reject(at.Key("failureThreshold"), field.Forbidden(nil, detail), hint)
		}
	}
	if p.HTTPGet != nil && p.HTTPGet.Protocol != nil {
		b.forbidForKnative(at.Key("httpGet", "protocol"), "remove it")
	}
	if p.GRPC != nil && p.GRPC.Mode != nil {
		b.forbidForKnative(at.Key("grpc", "mode"), "remove it")
	}
	handler, port := namedPort(p.Probe)
	if port != nil && serving && port.StrVal != "" && port.StrVal != portName {
		b.reject(at.Key(handler, "port"), field.Invalid(nil, port.StrVal, "Knative requires the name of the container's port"), "write the port's number")
	}
	// Knative accepts these without a port, and the API server then rejects its Deployment.
	filledIn := serving && (p.key == keyReadiness || (p.key == keyLiveness && port != nil))
	if p.GRPC != nil && port == nil {
		handler, port = "grpc", new(intstr.FromInt32(p.GRPC.Port))
	}
	if port != nil && *port == (intstr.IntOrString{}) && !filledIn {
		at := at.Key(handler, "port")
		b.reject(at, field.Required(nil, "Knative does not fill in the port of this probe"), "write the port's number")
		b.undecoded[at.String()] = true // the API server's error would repeat this one
	}
}
