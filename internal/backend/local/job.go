//go:build unix

package local

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/redact"
)

// jobSpec returns the pod that runs an exec request: the workload's first container
// alone, with its image, its environment and its settings from volumes.
func jobSpec(workload *podspec.Spec, beside string, argv []string) *podspec.Spec {
	spec := *workload
	spec.Pod, spec.Beside = workload.Pod.DeepCopy(), beside
	pod := &spec.Pod.Spec
	c := pod.Containers[0]
	c.Command, c.Args, c.Ports, c.Lifecycle = argv, nil, nil, nil
	c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = nil, nil, nil
	for i, v := range pod.Volumes {
		if v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil {
			pod.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
	}
	pod.InitContainers, pod.Containers = nil, []corev1.Container{c}
	return &spec
}

// runJob runs an exec request in the client's own sandbox, which no fault touches.
func (p *runningPod) runJob(ctx context.Context, client int, argv []string) (code int, lastLine string, err error) {
	spec := jobSpec(p.backend.spec, p.sandbox.Node.IP(), slices.Clone(argv))
	stored, ok := p.jobSandboxes.Load(client)
	if !ok {
		if stored, err = p.backend.place.NewSandbox(ctx, spec); err != nil {
			return 0, "", err
		}
		p.jobSandboxes.Store(client, stored)
	}
	var output redact.Output
	job, err := stored.(Sandbox).Node.Start(ctx, &spec.Pod.Spec.Containers[0], &output)
	if err != nil {
		const notFound = 127
		return notFound, p.quote(err.Error()), nil
	}
	defer context.AfterFunc(ctx, job.Kill)()
	exit, err := job.Wait()
	return exit.Code, p.quote(append(output.Excerpt(1, p.backend.redactor), "")[0]), err
}

func (p *runningPod) closeJobSandboxes() (err error) {
	for _, stored := range p.jobSandboxes.Range {
		err = errors.Join(err, stored.(Sandbox).Close())
	}
	return err
}
