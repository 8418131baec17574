package node

import (
	"context"
	"time"
)

// An ImageReader is a Sandbox whose containers run from images.
type ImageReader interface {
	// ImageConfig returns what the image of that container declares.
	ImageConfig(container string) ImageConfig
	// HasProgram reports whether that container's image has the program on its PATH.
	HasProgram(ctx context.Context, container, program string) (bool, error)
}

// An ImageConfig is the part of an image's configuration that Kubernetes ignores,
// and that tells how to probe the app.
type ImageConfig struct {
	// Healthcheck starts with CMD, CMD-SHELL or NONE. It is empty if the image has none.
	Healthcheck                      []string
	HealthTimeout, HealthStartPeriod time.Duration
	// ExposedPorts are the TCP ones, lowest first.
	ExposedPorts []int32
}
