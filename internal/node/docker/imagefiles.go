package docker

import (
	"context"
	"path"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// defaultPath is the PATH of a container whose image sets none.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// openImage creates a container that never runs, through which the image's files can be read.
func (s *Sandbox) openImage(img image) (id string, err error) {
	options := containerOptions(&container.Config{Image: img.id, Entrypoint: []string{"/"}},
		&container.HostConfig{NetworkMode: "none"})
	options.Platform = img.platform
	return s.create(roleLoader, string(roleLoader), options)
}

// HasProgram implements [node.ImageReader].
func (s *Sandbox) HasProgram(ctx context.Context, containerName, program string) (bool, error) {
	img, folders := s.images[containerName], defaultPath
	for _, variable := range img.env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			folders = value
		}
	}
	id, err := s.openImage(img)
	if err != nil {
		return false, err
	}
	defer s.discard(id)
	for folder := range strings.SplitSeq(folders, ":") {
		_, err := s.engine.ContainerStatPath(ctx, id, client.ContainerStatPathOptions{Path: path.Join("/", folder, program)})
		if !errdefs.IsNotFound(err) {
			return err == nil, s.failure(err, "look for %s in the image", program)
		}
	}
	return false, nil
}
