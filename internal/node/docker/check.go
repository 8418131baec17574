package docker

import (
	"context"
	"errors"

	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/podspec"
)

// Review returns what keeps the pod from running on any engine with these options.
func Review(spec *podspec.Spec, options Options) error {
	return errors.Join(newReview(spec, options).errors...)
}

// Memory connects to the engine, and returns the memory of its machine in bytes.
func (n *Node) Memory(ctx context.Context) (int64, error) {
	if err := n.connect(ctx); err != nil {
		return 0, err
	}
	result, err := n.engine.Info(ctx, client.InfoOptions{})
	return result.Info.MemTotal, n.failure(err, "ask for the engine's memory")
}

// FindImages pulls the pod's images that the engine lacks. It passes over those that Review refuses.
func (n *Node) FindImages(ctx context.Context, spec *podspec.Spec) error {
	if err := n.connect(ctx); err != nil {
		return err
	}
	var errs []error
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		if checkReference(c.Image) == nil {
			_, err := n.findImage(ctx, spec, c)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
