package plan

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// guard refuses commands on this host and probes of other hosts that the user has
// not allowed, and variables that do not resolve.
func (p *Plan) guard(spec *podspec.Spec, c *corev1.Container) error {
	var errs []error
	needsEnv := p.Mode != Attached && !p.inCluster() // there, a hook or an operator may create a Secret
	for _, h := range podspec.Handlers(c) {
		if h.Hook && p.Mode == Attached {
			continue // never run
		}
		at := spec.Path(c.Name).Key(h.Field...)
		if h.Exec != nil && p.Mode != Images && !spec.Dependency { // a dependency runs on the host only with --local
			needsEnv = true
			if !p.options.Local {
				errs = append(errs, spec.Errorf(at.Key("exec"), "add --local to run it on this host, where a pass proves nothing about the image",
					"%s of container %q runs a command that was written for its container", h.Name(), c.Name))
			}
		}
		if host := h.Host(); host != "" && !manifest.IsLoopback(host) && !slices.Contains(p.options.AllowHosts, host) {
			errs = append(errs, spec.Errorf(at, "add --allow-host "+host+" to dial it; host sets the destination, and the Host header goes in httpHeaders",
				"%s of container %q dials %q, and not the pod", h.Name(), c.Name, host))
		}
	}
	if needsEnv {
		// The address is not known yet, and no error depends on it.
		_, unresolved := spec.Invocation(c, "0.0.0.0")
		errs = append(errs, text.Join(unresolved))
	}
	return errors.Join(errs...)
}
