//go:build unix

package test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// readEarlier returns the input of --upgrade-from, rendered with the same flags as paths.
func (s *suite) readEarlier(ctx context.Context, f *flags, paths []string) (_ *source.Input, err error) {
	from, reader := f.cluster.upgradeFrom, f.pod.Input()
	if _, statErr := os.Stat(from); statErr == nil {
		paths = []string{from}
	} else {
		if slices.Contains(paths, "-") {
			return nil, text.Hint(statErr, "with standard input, give the earlier version as a file or folder")
		}
		folder, err := os.MkdirTemp("", "sonde-earlier-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(folder)
		atRevision, err := checkOut(ctx, from, paths[0], folder)
		if err != nil {
			return nil, err
		}
		// A manifest that is new has no earlier version. A values file that Git does not have applies to both.
		reader, paths = reader.At(func(path string) string { return cmp.Or(atRevision(path), path) }), slices.Clone(paths)
		for i, path := range paths {
			paths[i] = atRevision(path)
		}
		if paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" }); len(paths) == 0 {
			return nil, text.Hint(fmt.Errorf("the revision %s does not have the input", from),
				"if it was elsewhere then, check that out, and give its path")
		}
	}
	in := reader.Load(ctx, paths, s.streams)
	return in, input.Fault(in.Set)
}

// checkOut writes the files of a revision into folder, and changes nothing in the repository that holds within.
// It returns a function that gives the place of a path's copy, or "" if there is none.
func checkOut(ctx context.Context, revision, within, folder string) (func(path string) string, error) {
	dir := within
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		dir = filepath.Dir(dir)
	}
	git := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_INDEX_FILE="+filepath.Join(folder, "index"))
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = errors.New(string(bytes.TrimSpace(exit.Stderr)))
		}
		return strings.TrimSpace(string(out)), err
	}
	commit, err := git("rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	if err != nil {
		return nil, text.Hint(fmt.Errorf("%q is no path, and Git does not know it as a revision: %w", revision, err),
			"give a file, a folder, or a revision such as origin/main; a shallow clone must fetch that first")
	}
	if dir, err = git("rev-parse", "--show-toplevel"); err != nil {
		return nil, err
	}
	// The copy keeps the repository's name, since a chart at its top is named after the folder.
	top := filepath.Join(folder, "files", filepath.Base(dir))
	if _, err = git("read-tree", commit); err == nil {
		_, err = git("checkout-index", "--all", "--ignore-skip-worktree-bits", "--prefix", top+"/")
	}
	return func(path string) string {
		relative, err := filepath.Rel(dir, yamlfiles.RealPath(path))
		if err != nil || !filepath.IsLocal(relative) {
			return ""
		}
		if _, err := os.Stat(filepath.Join(top, relative)); err != nil {
			return ""
		}
		return filepath.Join(top, relative)
	}, err
}
