package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// maxListed is how many names a hint offers.
const maxListed = 12

func (p *Plan) choose(set *manifest.Set, files []string) ([]*manifest.Workload, error) {
	all := set.Workloads
	if len(all) == 0 {
		return nil, text.Hint(fmt.Errorf("%s: no container was found", strings.Join(files, ", ")),
			"give a Pod or a workload such as a Deployment; render a chart first: helm template … | sonde run -")
	}
	chosen := slices.Clone(all)
	if name := p.options.Workload; name != "" {
		chosen = slices.DeleteFunc(chosen, func(w *manifest.Workload) bool { return !answersTo(w, name) })
		if len(chosen) == 0 {
			return nil, text.Hint(fmt.Errorf("no workload is named %q", name), "the input has %s", listWorkloads(all))
		}
	}
	probed := slices.DeleteFunc(slices.Clone(chosen), func(w *manifest.Workload) bool { return !hasProbes(w) })
	switch {
	case p.Mode == Attached && len(probed) == 0:
		return nil, text.Hint(errors.New("the input has no probe to run"), "--attach starts nothing, so only probes can tell it anything")
	case p.Mode == Attached:
		if skipped := len(chosen) - len(probed); skipped > 0 {
			p.note("skipping %s without probes", text.Count(skipped, "workload"))
		}
		return probed, nil
	case len(chosen) == 1:
		return chosen, nil
	case len(probed) == 1:
		p.note("running %s, the only one of %d workloads with probes", listWorkloads(probed), len(chosen))
		return probed, nil
	}
	return nil, text.Hint(fmt.Errorf("the input has %d workloads, and one runs at a time", len(chosen)),
		"choose with --workload: %s", listWorkloads(chosen))
}

func answersTo(w *manifest.Workload, name string) bool {
	prefix, rest, qualified := strings.Cut(name, "/")
	if !qualified {
		return name == w.Name
	}
	return rest == w.Name && (prefix == w.Namespace || strings.EqualFold(prefix, w.Kind))
}

func hasProbes(w *manifest.Workload) bool {
	return slices.ContainsFunc(podspec.Containers(&w.Pod.Spec), func(c *corev1.Container) bool {
		return c.StartupProbe != nil || c.LivenessProbe != nil || c.ReadinessProbe != nil
	})
}

func listWorkloads(workloads []*manifest.Workload) string {
	var names []string
	for _, w := range workloads[:min(len(workloads), maxListed)] {
		prefix := w.Kind
		if slices.ContainsFunc(workloads, func(o *manifest.Workload) bool { return o.Name == w.Name && o.Namespace != w.Namespace }) {
			prefix = w.Namespace
		}
		names = append(names, prefix+"/"+w.Name)
	}
	if more := len(workloads) - len(names); more > 0 {
		names = append(names, strconv.Itoa(more)+" more")
	}
	return text.List(names)
}

// pick returns the named container, or the only regular one if name is empty.
func pick(spec *podspec.Spec, name, how string) (*corev1.Container, error) {
	all := podspec.Containers(&spec.Pod.Spec)
	if name == "" && len(spec.Pod.Spec.Containers) == 1 {
		return &spec.Pod.Spec.Containers[0], nil
	}
	var names []string
	for _, c := range all {
		if c.Name == name {
			return c, nil
		}
		names = append(names, c.Name)
	}
	hint := fmt.Sprintf("name one with %s: the pod has %s", how, text.QuotedList(names))
	if name == "" {
		return nil, spec.Errorf(manifest.Path{}.Key("containers"), hint, "the pod has %d containers", len(spec.Pod.Spec.Containers))
	}
	return nil, spec.Errorf(manifest.Path{}.Key("containers"), hint, "no container is named %q", name)
}

// keepOneContainer leaves the pod with the container that the user's command replaces.
func (p *Plan) keepOneContainer(spec *podspec.Spec) error {
	if p.Mode != Command {
		return nil
	}
	kept, err := pick(spec, p.options.Container, "-c NAME")
	if err != nil {
		return err
	}
	var skipped []string
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		if c != kept {
			skipped = append(skipped, c.Name)
		}
	}
	if len(skipped) > 0 {
		p.note("your command replaces container %q; skipped: %s", kept.Name, text.QuotedList(skipped))
	}
	spec.Pod.Spec.InitContainers, spec.Pod.Spec.Containers = nil, []corev1.Container{*kept}
	return nil
}

// skipContainers takes out of the pod those that --skip names.
func (p *Plan) skipContainers(spec *podspec.Spec) error {
	names, pod := p.options.Skip, &spec.Pod.Spec
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if _, err := pick(spec, name, "--skip NAME"); err != nil {
			return err
		}
	}
	skipped := func(c corev1.Container) bool { return slices.Contains(names, c.Name) }
	pod.InitContainers, pod.Containers = slices.DeleteFunc(pod.InitContainers, skipped), slices.DeleteFunc(pod.Containers, skipped)
	if len(pod.Containers) == 0 {
		return spec.Errorf(manifest.Path{}.Key("containers"), "a pod needs one that is not an init container", "--skip leaves no container")
	}
	p.note("skipped: %s", text.QuotedList(names))
	return nil
}

func (p *Plan) setImages(spec *podspec.Spec) error {
	for _, arg := range p.options.Images {
		name, ref, named := strings.Cut(arg, "=")
		if !named {
			name, ref = "", arg
		}
		c, err := pick(spec, name, "--image CONTAINER=REF")
		if err != nil {
			return err
		}
		c.Image = ref
	}
	return nil
}
