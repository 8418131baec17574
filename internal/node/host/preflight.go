//go:build unix

package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// checkCommands refuses what cannot start here, which would otherwise look like
// the app's own crash loop.
func (s *Sandbox) checkCommands() error {
	var errs []error
	prepared := false // an init container may create the programs and folders of later containers
	for i, c := range podspec.Containers(&s.spec.Pod.Spec) {
		at := s.spec.Path(c.Name)
		command := s.resolve(c, s.rewriter())
		switch {
		case s.command != nil:
			if !runnable(command) {
				errs = append(errs, text.Hint(fmt.Errorf("no program %q to run", command.Argv[0]),
					"what follows -- is a program and its arguments; for a shell line, use -- sh -c '…'"))
			}
		case len(c.Command) == 0:
			errs = append(errs, s.spec.Errorf(at, "leave out --local to run the image, or give a command after --",
				"container %q has no command, so only its image knows what to run", c.Name))
		case prepared:
		case !isDir(command.Dir):
			errs = append(errs, s.spec.Errorf(at.Key("workingDir"), "create it, or leave out --local to run the image",
				"workingDir %q of container %q is not a folder on this host", c.WorkingDir, c.Name))
		case !runnable(command):
			errs = append(errs, s.spec.Errorf(at.Key("command"), "put it on PATH, leave out --local to run the image, or give a command after --",
				"container %q runs %q, which is not a program on this host", c.Name, c.Command[0]))
		}
		prepared = prepared || i < len(s.spec.Pod.Spec.InitContainers)
	}
	return errors.Join(errs...)
}

func isDir(path string) bool {
	info, err := os.Stat(filepath.Clean(path))
	return err == nil && info.IsDir()
}

// runnable looks for the program as the shim will: from the command's folder, on its PATH.
func runnable(c spawn.Command) bool {
	candidates := []string{c.Argv[0]}
	if !strings.Contains(c.Argv[0], "/") {
		for _, variable := range c.Env {
			if path, ok := strings.CutPrefix(variable, "PATH="); ok {
				candidates = nil
				for _, dir := range filepath.SplitList(path) {
					candidates = append(candidates, filepath.Join(dir, c.Argv[0]))
				}
			}
		}
	}
	return slices.ContainsFunc(candidates, func(path string) bool {
		if !filepath.IsAbs(path) {
			path = filepath.Clean(c.Dir) + "/" + path
		}
		_, err := exec.LookPath(path)
		return err == nil
	})
}

// checkPorts refuses a port that is taken, since its owner would answer the
// probes. Declared ports count too, because exec probes often use them.
func (s *Sandbox) checkPorts(ctx context.Context) error {
	var errs []error
	seen := map[int]bool{0: true}
	for _, c := range podspec.Containers(&s.spec.Pod.Spec) {
		check := func(port int, at manifest.Path) {
			if !seen[port] && s.taken(ctx, port) {
				errs = append(errs, s.spec.Errorf(at,
					fmt.Sprintf("stop what listens there, or start your app on another port and add --port %d=OTHER; to probe it as it is, use --attach", port),
					"port %d is already taken on this host", port))
			}
			seen[port] = true
		}
		for _, h := range podspec.Handlers(c) {
			if !h.Hook && (h.Host() == "" || s.spec.Pod.Spec.HostNetwork && manifest.IsLoopback(h.Host())) {
				check(h.Port(c), s.spec.Path(c.Name).Key(h.Field...))
			}
		}
		for i, declared := range c.Ports {
			if declared.Protocol == "" || declared.Protocol == corev1.ProtocolTCP {
				check(int(declared.ContainerPort), s.spec.Path(c.Name).Key("ports").Index(i))
			}
		}
	}
	return errors.Join(errs...)
}

// taken connects to the port. Trying to listen would need privilege for a low port,
// and a child that is forked at that moment would hold the port until its exec.
func (s *Sandbox) taken(ctx context.Context, port int) bool {
	return slices.ContainsFunc([]string{s.IP(), "127.0.0.1", "::1"}, func(host string) bool {
		return (&probe.TCP{Host: host, Port: port}).Probe(ctx, time.Second).Outcome.Passed()
	})
}
