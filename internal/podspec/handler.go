package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// A Handler is the action of a probe or a hook. It points into its container,
// so a change to the action changes the pod.
type Handler struct {
	corev1.ProbeHandler
	// Sleep is the action that only a hook can have.
	Sleep *corev1.SleepAction
	// Field leads from the container to the probe or hook.
	Field []string
	Hook  bool
	// Kind is zero for a hook.
	Kind health.Kind
}

// Handlers returns those of the container's probes, and then those of its hooks.
func Handlers(c *corev1.Container) []Handler {
	var all []Handler
	for _, kind := range health.Kinds() {
		if p := manifest.ProbeOf(c, kind); p != nil {
			all = append(all, Handler{ProbeHandler: p.ProbeHandler, Field: []string{kind.String() + "Probe"}, Kind: kind})
		}
	}
	addHook := func(name string, h *corev1.LifecycleHandler) {
		if h != nil {
			action := corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket}
			all = append(all, Handler{ProbeHandler: action, Sleep: h.Sleep, Field: []string{"lifecycle", name}, Hook: true})
		}
	}
	if c.Lifecycle != nil {
		addHook("postStart", c.Lifecycle.PostStart)
		addHook("preStop", c.Lifecycle.PreStop)
	}
	return all
}

// Name returns "livenessProbe", "preStop" and so on.
func (h Handler) Name() string { return h.Field[len(h.Field)-1] }

// Action returns the key of the action, such as "httpGet", or "" if there is none.
func (h Handler) Action() string {
	switch {
	case h.Exec != nil:
		return "exec"
	case h.HTTPGet != nil:
		return "httpGet"
	case h.TCPSocket != nil:
		return "tcpSocket"
	case h.GRPC != nil:
		return "grpc"
	case h.Sleep != nil:
		return "sleep"
	}
	return ""
}

// Host returns the host that the action names, or "" for the pod.
func (h Handler) Host() string {
	switch {
	case h.HTTPGet != nil:
		return h.HTTPGet.Host
	case h.TCPSocket != nil:
		return h.TCPSocket.Host
	}
	return ""
}

// WrittenPort returns the number or the name of the action's port, or zero if it has none.
func (h Handler) WrittenPort() intstr.IntOrString {
	switch {
	case h.HTTPGet != nil:
		return h.HTTPGet.Port
	case h.TCPSocket != nil:
		return h.TCPSocket.Port
	case h.GRPC != nil:
		return intstr.FromInt32(h.GRPC.Port)
	}
	return intstr.IntOrString{}
}

// Port returns the port that the action dials, or 0 if there is none.
func (h Handler) Port(c *corev1.Container) int {
	port, _ := manifest.ResolvePort(c, h.WrittenPort())
	return port
}

// UnknownPortName returns the port's name if the container does not declare it, and "" otherwise.
func (h Handler) UnknownPortName(c *corev1.Container) string {
	if _, err := manifest.ResolvePort(c, h.WrittenPort()); err != nil {
		return h.WrittenPort().StrVal
	}
	return ""
}
