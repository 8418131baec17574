package helm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// A Remote is a chart in a repository or a registry.
type Remote struct {
	// Repository is a URL, or the name that helm repo add gave to one.
	Repository, Name string
	// Version may be a range, or an OCI digest. If it is empty, it is the newest.
	Version string
}

// remoteName matches a chart or a repository that helm cannot take for a flag or a local path.
var remoteName = regexp.MustCompile(`^\w[\w./-]*$`)

// arguments returns those of helm pull.
func (r Remote) arguments() ([]string, error) {
	repository := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSuffix(r.Repository, "/"), "@"), "alias:")
	scheme, _, isURL := strings.Cut(repository, "://")
	switch {
	case !remoteName.MatchString(r.Name) || !remoteName.MatchString(scheme):
		return nil, fmt.Errorf("the chart %q has no valid name or repository", r.Name)
	case strings.HasPrefix(r.Version, "sha256:"):
		return []string{repository + "/" + r.Name + "@" + r.Version}, nil
	case isURL && scheme != "oci":
		return []string{r.Name, "--repo=" + repository, "--version=" + r.Version}, nil
	}
	return []string{repository + "/" + r.Name, "--version=" + r.Version}, nil
}

// Pull returns the path of the chart's package in the user's cache. It runs helm pull,
// unless the version is exact and the cache has it.
func (c *Charts) Pull(ctx context.Context, r Remote) (string, error) {
	if !c.Fetch {
		return "", text.Hint(fmt.Errorf("its chart, %s, is remote", r.Name), "add --fetch to download it with helm")
	}
	return c.pulled.Get(r, func() (string, error) {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", r))
		path := filepath.Join(cache, "sonde", "charts", fmt.Sprintf("%x.tgz", sum[:16]))
		_, inexact := semver.StrictNewVersion(strings.TrimPrefix(r.Version, "v"))
		if _, err := os.Stat(path); err == nil && inexact == nil {
			return path, nil
		}
		return path, pull(ctx, r, path)
	})
}

func pull(ctx context.Context, r Remote, path string) error {
	args, err := r.arguments()
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	// Another run must never see half of a package.
	dir, err := os.MkdirTemp(filepath.Dir(path), "pull-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(ctx, renderLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "helm", append([]string{"pull"}, args...)...)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	output, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return ErrNoHelm
	}
	packages, _ := os.ReadDir(dir)
	if err == nil && len(packages) == 1 {
		return os.Rename(filepath.Join(dir, packages[0].Name()), path)
	}
	_, message, _ := strings.Cut(string(output), "Error: ")
	message = strings.Join(strings.Fields(redact.ToolError(cmp.Or(message, fmt.Sprint(cmp.Or(ctx.Err(), err))))), " ")
	return text.Hint(fmt.Errorf("helm pull failed for %s: %s", r.Name, text.Shorten(message, 300)),
		"check the version, and that helm is logged in to the repository")
}
