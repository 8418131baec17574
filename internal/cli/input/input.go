// Package input holds the flags that say what a command reads, and reads it.
package input

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// NoPath is the error for a command line without a path.
func NoPath(cmd *cobra.Command) error {
	return text.Hint(errors.New("no manifest was named"), "give files, folders, or - for standard input, as in: %s deploy/", cmd.CommandPath())
}

// Fault returns why not all of the input could be judged, or nil.
func Fault(set *manifest.Set) error {
	if len(set.Errors) == 0 && len(set.Workloads) == 0 {
		return text.Hint(errors.New("there is no container in the input"),
			"pass a Pod, a Deployment or the like; render a chart or an overlay first, with helm template or kustomize build")
	}
	return text.Join(set.Errors)
}

// Flags are the flags that say how the input is read.
type Flags struct{}

// AddFlags adds the flags to cmd.
func AddFlags(*cobra.Command) *Flags { return &Flags{} }

// Load reads the files and folders that paths name, or standard input for "-".
func (*Flags) Load(_ context.Context, paths []string, streams *cli.Streams) *source.Input {
	return source.Load(paths, streams.In)
}
