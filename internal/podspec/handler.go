package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// A Handler is the action of a probe or a hook. It points into its container,
// so a change to the action changes the pod.
type Handler struct {
	corev1.ProbeHandler
	// Field leads from the container to the probe or hook.
	Field []string
	Hook  bool
}

// Handlers returns those of the container's probes, and then those of its hooks.
func Handlers(c *corev1.Container) []Handler {
	var all []Handler
	for _, kind := range health.Kinds() {
		if p := manifest.ProbeOf(c, kind); p != nil {
			all = append(all, Handler{ProbeHandler: p.ProbeHandler, Field: []string{kind.String() + "Probe"}})
		}
	}
	addHook := func(name string, h *corev1.LifecycleHandler) {
		if h != nil {
			all = append(all, Handler{corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket}, []string{"lifecycle", name}, true})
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

// Port returns the port that the action dials, or 0 if there is none.
func (h Handler) Port(c *corev1.Container) (port int) {
	switch {
	case h.HTTPGet != nil:
		port, _ = manifest.ResolvePort(c, h.HTTPGet.Port)
	case h.TCPSocket != nil:
		port, _ = manifest.ResolvePort(c, h.TCPSocket.Port)
	case h.GRPC != nil:
		port = int(h.GRPC.Port)
	}
	return port
}
