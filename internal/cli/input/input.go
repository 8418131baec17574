// Package input holds the flags that say what a command reads, and reads it.
package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// NoPath is the error for a command line without a path.
func NoPath(cmd *cobra.Command) error {
	return text.Hint(errors.New("no manifest was named"), "give files, folders, or - for standard input, as in: %s deploy/", cmd.CommandPath())
}

// Fault returns the reason why some of the input could not be judged, or nil.
func Fault(set *manifest.Set) error {
	if len(set.Errors) == 0 && len(set.Workloads) == 0 {
		return text.Hint(errors.New("there is no container in the input"),
			"pass a Pod, a Deployment or the like, or the folder of a chart or a kustomization")
	}
	return text.Join(set.Errors)
}

// Flags are the flags that say how the input is read.
type Flags struct {
	// Variants and SkipOther are for the command to set. They are those of source.Options.
	Variants, SkipOther bool

	options source.Options
	render  bool
}

// AddFlags adds the flags to cmd.
func AddFlags(cmd *cobra.Command) *Flags {
	var f Flags
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.options.Values, "values", "f", nil,
		"render charts with these values `files` (comma-separated, repeatable)")
	flags.StringArrayVar(&f.options.Set, "set", nil, "render charts with this `key=value`, as helm's --set (repeatable)")
	flags.StringVar(&f.options.Release, "release", "", "render charts with this release `name`")
	flags.BoolVar(&f.render, "render", true, "render charts and kustomizations; --render=false reads their files as they are")
	flags.StringArrayVar(&f.options.Exclude, "exclude", nil, "leave out the paths that match this `glob` (repeatable)")
	flags.BoolVar(&f.options.Fetch, "fetch", false, "let helm download remote charts and dependencies into a cache")
	flags.StringVar(&f.options.KubeVersion, "kube-version", "",
		"judge and render for this `version` of Kubernetes (default "+kubeversion.Newest.String()+")")
	return &f
}

// KubeVersion checks --kube-version, and returns zero if it was not given.
func (f *Flags) KubeVersion(streams *cli.Streams) (kubeversion.Version, error) {
	if f.options.KubeVersion == "" {
		return 0, nil
	}
	version, err := kubeversion.Parse(f.options.KubeVersion)
	if err != nil {
		return 0, fmt.Errorf("--kube-version: %w", err)
	}
	if version > kubeversion.Newest {
		streams.Note("this release knows Kubernetes up to %s, and judges %s by that", kubeversion.Newest, version)
	}
	return min(version, kubeversion.Newest), nil
}

// RenderFor renders charts for a cluster, and for its version unless the user has named one.
func (f *Flags) RenderFor(cluster source.Cluster, version string) {
	f.options.Cluster, f.options.KubeVersion = &cluster, cmp.Or(f.options.KubeVersion, version)
}

// At returns the flags with each values file at another path.
func (f *Flags) At(path func(string) string) *Flags {
	moved := *f
	moved.options.Values = nil
	for _, file := range splitAtCommas(f.options.Values) {
		moved.options.Values = append(moved.options.Values, path(file))
	}
	return &moved
}

// Load reads what paths name, or standard input for "-", and prints the notes.
func (f *Flags) Load(ctx context.Context, paths []string, streams *cli.Streams) *source.Input {
	options := f.options
	options.NoRender, options.Values = !f.render, splitAtCommas(options.Values)
	options.Variants, options.SkipOther = f.Variants, f.SkipOther
	in := source.Read(ctx, paths, streams.In, options)
	for _, note := range in.Notes {
		streams.Note("%s", note)
	}
	return in
}

// splitAtCommas reads a.yaml,b.yaml as Helm does, unless one file has that name.
func splitAtCommas(values []string) (paths []string) {
	for _, value := range values {
		if _, err := os.Stat(value); err == nil {
			paths = append(paths, value)
		} else {
			paths = append(paths, strings.Split(value, ",")...)
		}
	}
	return paths
}
