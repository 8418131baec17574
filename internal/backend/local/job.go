//go:build unix

package local

import (
	"context"
	"errors"
	"slices"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/text/redact"
)

// jobSpec returns the pod that runs an exec request.
func jobSpec(workload *podspec.Spec, beside string, argv []string) *podspec.Spec {
	spec := *workload
	spec.Pod, spec.Beside = workload.Pod.DeepCopy(), beside
	podspec.AsJob(&spec.Pod.Spec, argv)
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
		return shell.NotFound, p.quote(err.Error()), nil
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
