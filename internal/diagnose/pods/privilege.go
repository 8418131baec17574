package pods

import (
	"bytes"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/podspec"
)

// explainCrash looks for a port that the instance never opened, and was not allowed to
// bind. denied is true if the app's output showed such an error.
func (c *container) explainCrash(open []int, denied bool) diagnose.Finding {
	ports := c.probedPorts(c.spec)
	switch {
	case denied, len(ports) == 0 && len(open) == 0:
		ports = c.ports()
	case len(open) > 0:
		return diagnose.Finding{} // it got as far as answering a probe
	}
	for _, port := range ports {
		if !slices.Contains(open, port) && c.forbidden(port, denied) {
			return c.place.MayNotBind(port)
		}
	}
	return diagnose.Finding{}
}

func (c *container) ports() []int {
	return slices.Concat(c.probedPorts(c.spec), podspec.DeclaredPorts(c.spec))
}

func (c *container) forbidden(port int, denied bool) bool {
	switch {
	case !c.privileged(port):
		return false
	case denied:
		return true
	case c.place == diagnose.InImage:
		return c.lacksCapability()
	}
	return diagnose.ForbiddenHere(port)
}

// privileged goes by net.ipv4.ip_unprivileged_port_start in the pod's network.
func (c *container) privileged(port int) bool {
	if c.place != diagnose.InImage || c.pod.HostNetwork {
		return port < diagnose.FirstUnprivilegedPort()
	}
	first := 0 // containerd's default since 2.0
	if c.pod.SecurityContext != nil {
		for _, sysctl := range c.pod.SecurityContext.Sysctls {
			if sysctl.Name == "net.ipv4.ip_unprivileged_port_start" {
				first, _ = strconv.Atoi(sysctl.Value) // the engine has refused anything else
			}
		}
	}
	return port < first
}

// lacksCapability reports whether the manifest denies CAP_NET_BIND_SERVICE. Adding
// it is not enough for a user other than root, but suggests that the program has
// it as a file capability.
func (c *container) lacksCapability() bool {
	var user *int64
	if c.pod.SecurityContext != nil {
		user = c.pod.SecurityContext.RunAsUser
	}
	var capabilities corev1.Capabilities
	if own := c.spec.SecurityContext; own != nil {
		if own.RunAsUser != nil {
			user = own.RunAsUser
		}
		if own.Capabilities != nil {
			capabilities = *own.Capabilities
		}
	}
	covers := func(name corev1.Capability) bool { return name == "ALL" || name == "NET_BIND_SERVICE" }
	return !slices.ContainsFunc(capabilities.Add, covers) && (slices.ContainsFunc(capabilities.Drop, covers) || (user != nil && *user != 0))
}

// denialContext is how far before "permission denied" a socket may be named. In
// a stack trace that is a few lines.
const denialContext = 200

// A denialWatch looks in an app's output for a bind that was denied.
type denialWatch struct {
	mu     sync.Mutex
	recent []byte
	seen   bool
}

func (w *denialWatch) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen {
		return len(p), nil
	}
	const phrase = "permission denied"
	w.recent = append(w.recent, bytes.ToLower(p)...)
	for rest := w.recent; !w.seen; {
		before, after, found := bytes.Cut(rest, []byte(phrase))
		if !found {
			break
		}
		restOfLine, _, _ := bytes.Cut(after, []byte("\n"))
		w.seen, rest = namesSocket(before[max(len(before)-denialContext, 0):]) || namesSocket(restOfLine), after
	}
	w.recent = slices.Delete(w.recent, 0, max(len(w.recent)-denialContext-len(phrase), 0))
	return len(p), nil
}

func (w *denialWatch) sawDenial() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen
}

// namesSocket recognises the socket errors of C, Node.js, Go and Java.
func namesSocket(text []byte) bool {
	return slices.ContainsFunc([]string{"bind", "listen eacces", "listen tcp", "socketexception"}, func(word string) bool {
		return bytes.Contains(text, []byte(word))
	})
}
