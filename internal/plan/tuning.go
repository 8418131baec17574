package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

var setsSysctl = regexp.MustCompile(`\bsysctl\s+-w\s`)

// tunesNode reports whether the init container is there to change the node's kernel, as charts
// for Elasticsearch do for vm.max_map_count. With no volume, it can leave nothing else for the app.
func tunesNode(c corev1.Container) bool {
	privileged := c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
	return privileged && c.RestartPolicy == nil && len(c.VolumeMounts) == 0 &&
		setsSysctl.MatchString(strings.Join(slices.Concat(c.Command, c.Args), " "))
}

// skipNodeTuning leaves out such containers, which would otherwise keep the pod from any verdict.
func (p *Plan) skipNodeTuning(spec *podspec.Spec) {
	if !p.options.Each || p.options.AllowPrivileged || p.Mode != Images {
		return
	}
	pod := &spec.Pod.Spec
	if i := slices.IndexFunc(pod.InitContainers, tunesNode); i >= 0 {
		skipped := fmt.Sprintf("init container %q of %s was not run, because it changes the kernel of its node",
			pod.InitContainers[i].Name, spec.Workload.Name)
		p.note("%s", skipped)
		p.untuned[spec.Workload] = text.Hint(errors.New(skipped), "if it may do that, pass --allow-privileged")
		pod.InitContainers = slices.DeleteFunc(pod.InitContainers, tunesNode)
	}
}

// Untuned returns an error if the pod lacks a setting of the kernel that it would have made
// itself. If the pod does not start, that may be the reason.
func (p *Plan) Untuned(spec *podspec.Spec) error { return p.untuned[spec.Workload] }
