package inject

import (
	"cmp"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/manifest"
)

// Original returns a copy of pod in which each probe and hook that goes through
// the relay is replaced by the one that it stands for. It also returns the paths
// of those probes and hooks in the pod's spec. The relay's container stays, so
// that no index changes. A pod without a relay is returned as it is.
func Original(pod *corev1.Pod) (original *corev1.Pod, relayed []manifest.Path) {
	relayContainer, _ := findSidecar(&pod.Spec)
	if relayContainer == nil {
		return pod, nil
	}
	original = pod.DeepCopy()
	for _, h := range handlers(&original.Spec) {
		action, err := relayContainer.original(h)
		if action == nil || err != nil {
			continue
		}
		if action.HTTPGet != nil {
			action.HTTPGet.Path = cmp.Or(action.HTTPGet.Path, "/") // the API server's default
		}
		h.setInPod(*action)
		relayed = append(relayed, h.path)
	}
	return original, relayed
}

var errNoRoute = errors.New("goes to the relay, which has no route for its path")

// original returns the action that h stands for, or nil if h does not go through
// the relay. A field that was edited after injection wins over the stored value.
func (s *sidecar) original(h *handler) (*corev1.ProbeHandler, error) {
	current := h.written.HTTPGet
	if current == nil {
		return nil, nil
	}
	if s.behindIstio(h) {
		current = new(*current)
		current.Path, current.Port = h.beforeIstio.Path, intstr.FromInt(s.port)
	}
	route, portUnchanged := current.Path, current.Port == intstr.FromInt(s.port)
	entry, pathUnchanged := s.config[route]
	switch {
	case pathUnchanged:
	case !portUnchanged || route == relay.LivePath || route == relay.ReadyPath:
		return nil, nil
	default:
		route = h.route
		if entry = s.config[route]; entry.HTTPGet == nil || relay.IsRoute(current.Path) {
			return nil, errNoRoute
		}
	}
	port := current.Port
	if name := s.undo.PortNames[route]; portUnchanged && name != "" {
		port = intstr.FromString(name)
	} else if portUnchanged {
		port = intstr.FromInt(entry.Port())
	}

	switch {
	case entry.TCPSocket != nil:
		return &corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: port, Host: current.Host}}, nil
	case entry.GRPC != nil:
		number, err := manifest.ResolvePort(h.container, port)
		grpc := &corev1.GRPCAction{Port: int32(number), Service: entry.GRPC.Service, Mode: optional[corev1.GRPCProbeMode](entry.GRPC.Mode)}
		return &corev1.ProbeHandler{GRPC: grpc}, err
	}
	get := *current
	get.Port, get.Protocol = port, cmp.Or(current.Protocol, optional[corev1.HTTPProtocol](entry.HTTPGet.Protocol))
	if pathUnchanged {
		get.Path = entry.HTTPGet.Path
	}
	// HTTPS and h2c exclude each other, so an edit to one drops the stored other.
	if current.Scheme == corev1.URISchemeHTTPS {
		get.Protocol = current.Protocol
	} else if entry.HTTPGet.Scheme == string(corev1.URISchemeHTTPS) && !isH2C(&get) {
		get.Scheme = corev1.URISchemeHTTPS
	}
	return &corev1.ProbeHandler{HTTPGet: &get}, nil
}

func optional[T ~string](s string) *T {
	if s == "" {
		return nil
	}
	return new(T(s))
}

func valueOf[T ~string](s *T) string { return string(*cmp.Or(s, new(T))) }
