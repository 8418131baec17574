//go:build unix

// Package launch turns the input and flags that run and test share into a pod
// that is ready to start, and opens the place where it runs.
package launch

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
)

// Help explains where the app runs, for the commands that use these flags.
const Help = `Where the app runs:
  by default   the manifest's images, on Docker or Podman
  -- CMD…      that command on this host, in place of one container
  --local      every container's own command and args, on this host

Sonde never falls back from one to another, because a command written for a
container can do harm on a host.`

// Flags are the flags that say what runs, and where.
type Flags struct {
	local      bool
	attach     string
	workload   string
	container  string
	podIP      string
	skipped    []string
	images     []string
	env        []string
	envFiles   []string
	ports      []string
	allowHosts []string
	gates      map[string]string
	image      imageFlags
}

// AddFlags adds the flags to cmd.
func AddFlags(cmd *cobra.Command) *Flags {
	var f Flags
	set := cmd.Flags()
	set.BoolVar(&f.local, "local", false, "run the manifest's own commands, exec probes and hooks on this host")
	set.StringVar(&f.workload, "workload", "", "the workload to run, as `NAME`, KIND/NAME or NAMESPACE/NAME")
	set.StringVarP(&f.container, "container", "c", "", "the container that -- CMD… replaces, by `NAME`")
	set.StringSliceVar(&f.skipped, "skip", nil, "leave out a container that cannot run here, by `NAME` (repeatable)")
	set.StringVar(&f.podIP, "pod-ip", "", "the `address` at which host processes are probed")
	set.StringArrayVar(&f.images, "image", nil, "run another image, as `[CONTAINER=]REF` (repeatable)")
	set.StringArrayVar(&f.env, "env", nil, "set a variable in every container, as `NAME=VALUE` (repeatable)")
	set.StringArrayVar(&f.envFiles, "env-file", nil, "read variables from a `file` of NAME=VALUE lines (repeatable)")
	set.StringSliceVar(&f.ports, "port", nil, "aim probes at another port, as `MANIFEST=ACTUAL` (repeatable)")
	set.StringSliceVar(&f.allowHosts, "allow-host", nil, "let probes dial this `host`, which the manifest names (repeatable)")
	set.StringToStringVar(&f.gates, "feature-gates", nil, "act like a cluster without "+h2cGate+" or "+grpcTLSGate+", as `GATE=false`")
	f.image.add(set)
	return &f
}

// AddAttach adds --attach to cmd.
func (f *Flags) AddAttach(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.attach, "attach", "", "start nothing, and probe what already runs on this `HOST`")
}

// Mode is where the app runs.
type Mode uint8

// The modes.
const (
	Images   Mode = iota // in its images
	Command              // as the user's command, on this host
	Local                // as its own commands, on this host
	Attached             // wherever it already does
)

// mode refuses flags that would have no effect, since the user expects one.
func (f *Flags) mode(cmd *cobra.Command, command []string) (Mode, error) {
	mode := Images
	switch {
	case cmd.ArgsLenAtDash() >= 0 && len(command) == 0:
		return 0, cli.Hint(errors.New("no command follows --"), "give the command that starts your app, or leave out -- to run the image")
	case f.attach != "" && len(command) > 0:
		return 0, cli.Hint(errors.New("--attach starts nothing, so it takes no command"), "leave out one of the two")
	case f.attach != "":
		mode = Attached
	case len(command) > 0:
		mode = Command
	case f.local:
		mode = Local
	}
	only := func(applies bool, where string, names ...string) error {
		for _, name := range names {
			if !applies && cmd.Flags().Changed(name) {
				return cli.Usage(cmd, fmt.Errorf("--%s applies only %s", name, where))
			}
		}
		return nil
	}
	return mode, errors.Join(
		only(mode == Images, "to images, and not with --local, --attach or -- CMD…", append(f.image.names(), "image")...),
		only(mode == Images || mode == Local, "to images and to --local", "skip"),
		only(mode == Command, "with -- CMD…", "container"),
		only(mode == Command || mode == Local, "to host processes, with --local or -- CMD…", "pod-ip"),
	)
}
