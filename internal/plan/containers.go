package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// changeContainers applies the flags that name containers.
func (p *Plan) changeContainers() error {
	return errors.Join(p.keepOneContainer(), p.skipContainers(), p.setImages())
}

// findContainers returns the containers with that name in the pods under test. An
// empty name stands for the only regular container. flag is how the user gives a name.
func (p *Plan) findContainers(name, flag string) (found []*corev1.Container, err error) {
	var names []string
	regular := 0
	for _, spec := range p.Specs {
		regular += len(spec.Pod.Spec.Containers)
		for _, c := range podspec.Containers(&spec.Pod.Spec) {
			if c.Name == name {
				found = append(found, c)
			}
			if !slices.Contains(names, c.Name) {
				names = append(names, c.Name)
			}
		}
	}
	first, subject := p.Specs[0], "the pod has"
	if len(p.Specs) > 1 {
		subject = "the pods have"
	}
	at, hint := manifest.Path{}.Key("containers"), fmt.Sprintf("name one with %s: %s %s", flag, subject, text.QuotedList(names))
	switch {
	case name == "" && regular == 1:
		return []*corev1.Container{&first.Pod.Spec.Containers[0]}, nil
	case name == "":
		return nil, first.Errorf(at, hint, "%s %d containers", subject, regular)
	case len(found) == 0:
		return nil, first.Errorf(at, hint, "no container is named %q", name)
	}
	return found, nil
}

// keepOneContainer leaves the pod with the container that the user's command replaces.
func (p *Plan) keepOneContainer() error {
	if p.Mode != Command {
		return nil
	}
	if len(p.Specs) > 1 {
		return text.Hint(fmt.Errorf("-- CMD… replaces one container, and %d workloads were chosen", len(p.Specs)),
			"choose one with --workload, and start those that it needs with --with")
	}
	found, err := p.findContainers(p.options.Container, "-c NAME")
	if err != nil {
		return err
	}
	pod, kept := &p.Specs[0].Pod.Spec, found[0]
	var skipped []string
	for _, c := range podspec.Containers(pod) {
		if c != kept {
			skipped = append(skipped, c.Name)
		}
	}
	if len(skipped) > 0 {
		p.note("your command replaces container %q; skipped: %s", kept.Name, text.QuotedList(skipped))
	}
	pod.InitContainers, pod.Containers = nil, []corev1.Container{*kept}
	return nil
}

// skipContainers removes the containers that --skip names.
func (p *Plan) skipContainers() error {
	names := p.options.Skip
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if _, err := p.findContainers(name, "--skip NAME"); err != nil {
			return err
		}
	}
	skipped := func(c corev1.Container) bool { return slices.Contains(names, c.Name) }
	for _, spec := range p.Specs {
		pod := &spec.Pod.Spec
		pod.InitContainers, pod.Containers = slices.DeleteFunc(pod.InitContainers, skipped), slices.DeleteFunc(pod.Containers, skipped)
		if len(pod.Containers) == 0 {
			return spec.Errorf(manifest.Path{}.Key("containers"), "a pod needs one that is not an init container", "--skip leaves no container")
		}
	}
	p.note("skipped: %s", text.QuotedList(names))
	return nil
}

func (p *Plan) setImages() error {
	for _, arg := range p.options.Images {
		name, ref, named := strings.Cut(arg, "=")
		if !named {
			name, ref = "", arg
		}
		found, err := p.findContainers(name, "--image CONTAINER=REF")
		if err != nil && !named && len(p.Specs) > 1 {
			found = p.containersOfTheApp()
		}
		if len(found) == 0 {
			return err
		}
		for _, c := range found {
			c.Image = ref
		}
	}
	return nil
}

// containersOfTheApp returns the containers that run the app's image, as a server and its
// worker do. That is the only image of the workloads with probes. With no such image it returns nil.
func (p *Plan) containersOfTheApp() (found []*corev1.Container) {
	var images []string
	probed := slices.ContainsFunc(p.Specs, func(s *podspec.Spec) bool { return hasProbes(s.Workload) })
	for _, spec := range p.Specs {
		for _, c := range spec.Pod.Spec.Containers {
			if (!probed || hasProbes(spec.Workload)) && !slices.Contains(images, c.Image) {
				images = append(images, c.Image)
			}
		}
	}
	for _, spec := range p.Specs {
		for i, c := range spec.Pod.Spec.Containers {
			if len(images) == 1 && c.Image == images[0] {
				found = append(found, &spec.Pod.Spec.Containers[i])
			}
		}
	}
	return found
}
