package pods

import (
	"context"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/diagnose"
)

// explainCrash blames a port that the instance never opened, and had no right to.
func (s *subject) explainCrash(open map[int]bool) diagnose.Finding {
	if len(open) > 0 {
		return diagnose.Finding{} // it got as far as answering a probe
	}
	for _, port := range s.ports(s.container) {
		if s.forbiddenBySpec(port) {
			return s.place.MayNotBind(port)
		}
	}
	return diagnose.Finding{}
}

// forbidden also asks a running container for its user, which the image may have chosen.
func (s *subject) forbidden(ctx context.Context, port int) bool {
	if s.place != diagnose.InImage || port >= s.firstUnprivilegedPort() || s.forbiddenBySpec(port) {
		return s.forbiddenBySpec(port)
	}
	processes, _ := s.box.Processes(ctx, s.container.Name) // unknown counts as allowed
	return len(processes) > 0 && processes[0].UID != 0
}

func (s *subject) forbiddenBySpec(port int) bool {
	if s.place != diagnose.InImage {
		return diagnose.ForbiddenHere(port)
	}
	return port < s.firstUnprivilegedPort() && s.lacksCapability()
}

// firstUnprivilegedPort is the setting in the pod's network. Docker makes it 0.
func (s *subject) firstUnprivilegedPort() int {
	if s.pod.HostNetwork {
		return diagnose.FirstUnprivilegedPort()
	}
	if s.pod.SecurityContext != nil {
		for _, sysctl := range s.pod.SecurityContext.Sysctls {
			if sysctl.Name == "net.ipv4.ip_unprivileged_port_start" {
				port, _ := strconv.Atoi(sysctl.Value) // the engine has refused anything else
				return port
			}
		}
	}
	return 0
}

// lacksCapability reports whether the manifest denies CAP_NET_BIND_SERVICE. A
// user other than root loses it at execve, even if the manifest adds it.
func (s *subject) lacksCapability() bool {
	var user *int64
	if s.pod.SecurityContext != nil {
		user = s.pod.SecurityContext.RunAsUser
	}
	dropped := false
	if own := s.container.SecurityContext; own != nil {
		if own.RunAsUser != nil {
			user = own.RunAsUser
		}
		covers := func(c corev1.Capability) bool { return c == "ALL" || c == "NET_BIND_SERVICE" }
		dropped = own.Capabilities != nil && slices.ContainsFunc(own.Capabilities.Drop, covers) && !slices.ContainsFunc(own.Capabilities.Add, covers)
	}
	return dropped || (user != nil && *user != 0)
}
