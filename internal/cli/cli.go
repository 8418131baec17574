// Package cli holds what all commands share: streams, exit codes,
// error messages and the output flag. It imports nothing from k8s.io, because
// sondelet uses it too.
package cli

import (
	"context"
	"errors"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// The exit codes.
const (
	exitOK        = 0
	exitFailed    = 1
	exitNotJudged = 2
)

// ErrFailed gives exit 1 and prints nothing: the command has already
// reported the failure. Every other error is printed, and gives exit 2.
var ErrFailed = errors.New("the subject failed")

// ErrReported gives exit 2 and prints nothing: the command has printed its errors.
var ErrReported = errors.New("nothing was judged")

// NeverExit2 is the key of a command annotation that turns exit 2 into exit 1,
// for commands that Docker runs as a HEALTHCHECK, where 2 is reserved.
const NeverExit2 = "never-exit-2"

// version is set by the release build.
var version string

// Version returns the release, or the module version that go install recorded.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Execute runs root with args, and returns the exit code.
func Execute(ctx context.Context, root *cobra.Command, streams *Streams, args []string) int {
	root.SetArgs(args)
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = Version() + ", with the probes of Kubernetes " + probe.KubernetesVersion
	root.SetFlagErrorFunc(Usage)

	cmd, err := root.ExecuteContextC(context.WithValue(ctx, argumentsKey{}, args))
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, ErrFailed):
		return exitFailed
	case errors.Is(err, ErrReported):
	case cmd == root && text.HintOf(err) == "":
		streams.PrintError(unknownCommand(root, err))
	default:
		streams.PrintError(err)
	}
	if _, ok := cmd.Annotations[NeverExit2]; ok {
		return exitFailed
	}
	return exitNotJudged
}

type argumentsKey struct{}

// Arguments returns the flags and arguments of the running command, as they were typed.
func Arguments(cmd *cobra.Command) []string {
	all, _ := cmd.Context().Value(argumentsKey{}).([]string)
	_, own, _ := cmd.Root().Find(all) // it found cmd before
	return own
}

// unknownCommand turns cobra's suggestions, which take several lines, into one hint.
func unknownCommand(root *cobra.Command, err error) error {
	message, suggestions, found := strings.Cut(err.Error(), "\n\nDid you mean this?")
	if !found {
		return Usage(root, err)
	}
	return text.Hint(errors.New(message), "did you mean %s?", strings.Join(strings.Fields(suggestions), " or "))
}

// Usage marks err as a mistake on the command line.
func Usage(cmd *cobra.Command, err error) error {
	return text.Hint(err, "see %s --help", cmd.CommandPath())
}

// SplitAtDash returns the arguments before and after "--".
func SplitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if at := cmd.ArgsLenAtDash(); at >= 0 {
		return args[:at], args[at:]
	}
	return args, nil
}
