package source

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// dockerfileName matches Dockerfile, Dockerfile.dev and app.Dockerfile, and Podman's Containerfile.
var dockerfileName = regexp.MustCompile(`^(Docker|Container)file(\.[\w-]+)?$|\.(?i:docker|container)file$`)

func isDockerfileName(path string) bool {
	ext := filepath.Ext(path)
	return dockerfileName.MatchString(filepath.Base(path)) && ext != ".yaml" && ext != ".yml" && ext != ".json"
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// composeServices returns the names of the services if data is a Compose file.
func composeServices(data []byte) (names []string) {
	if !bytes.Contains(data, []byte("services")) {
		return nil
	}
	for _, root := range yamldoc.Roots(data) {
		for _, service := range yamldoc.Pairs(yamldoc.Get(root, "services")) {
			if yamldoc.Text(service.Value, "image") != "" || yamldoc.Get(service.Value, "build") != nil {
				names = append(names, service.Name())
			}
		}
	}
	return names
}

// pointToInit says how to get a manifest from a Compose file, or from a
// Dockerfile if there are no services.
func (r *reader) pointToInit(path string, services []string) {
	kind, command := "a Dockerfile", "build it, and run: sonde init --image IMAGE"
	if len(services) > 0 {
		service := "NAME"
		if len(services) == 1 {
			service = services[0]
		}
		kind, command = "a Compose file", fmt.Sprintf("run: sonde init %s --service %s", path, service)
	}
	r.pointers = append(r.pointers, fmt.Sprintf("%s is %s, not a Kubernetes manifest; to get a manifest with probes, %s", path, kind, command))
}
