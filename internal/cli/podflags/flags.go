//go:build unix

// Package podflags holds the flags that run and test share: what runs, and where.
package podflags

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// Help explains where the app runs, for the commands that use these flags.
const Help = `Where the app runs:
  by default   the manifest's images, on Docker or Podman
  -- CMD…      that command on this host, in place of one container
  --local      every container's own command and args, on this host

Sonde never falls back from one to another, because a command written for a
container can do harm on a host. Pods from images reach only each other and what
--dependency names, unless --allow-network is given.

A workload of the input whose Service the app names is a dependency, and is
started first. With -- CMD…, --local or --network, ask for it with --with.`

// Flags are the flags that say what runs, and where.
type Flags struct {
	local        bool
	attach       string
	workloads    []string
	all          bool
	except       []string
	together     bool
	each         bool
	container    string
	podIP        string
	skipped      []string
	images       []string
	env          []string
	envFiles     []string
	ports        []string
	allowHosts   []string
	gates        map[string]string
	image        imageFlags
	dependencies dependencyFlags
	input        *input.Flags
	// namespace is set if the pods run in a cluster.
	namespace string
}

// AddFlags adds the flags to cmd.
func AddFlags(cmd *cobra.Command) *Flags {
	f := Flags{input: input.AddFlags(cmd)}
	set := cmd.Flags()
	set.BoolVar(&f.local, "local", false, "run the manifest's own commands, exec probes and hooks on this host")
	set.StringSliceVar(&f.workloads, "workload", nil, "the workload to run, as `NAME`, KIND/NAME or NAMESPACE/NAME (repeatable)")
	set.BoolVar(&f.all, "all", false, "run every workload that has probes")
	set.StringVarP(&f.container, "container", "c", "", "the container that -- CMD… replaces, by `NAME`")
	set.StringSliceVar(&f.skipped, "skip", nil, "leave out a container that cannot run here, by `NAME` (repeatable)")
	set.StringVar(&f.podIP, "pod-ip", "", "the `address` at which host processes are probed")
	set.StringArrayVar(&f.images, "image", nil, "run another image, as `[CONTAINER=]REF` (repeatable)")
	set.StringArrayVar(&f.env, "env", nil, "set a variable in every container, as `NAME=VALUE` (repeatable)")
	set.StringArrayVar(&f.envFiles, "env-file", nil, "read variables from a `file` of NAME=VALUE lines (repeatable)")
	set.StringSliceVar(&f.ports, "port", nil, "send probes to another port, as `MANIFEST=ACTUAL` (repeatable)")
	set.StringSliceVar(&f.allowHosts, "allow-host", nil, "let probes dial this `host`, which the manifest names (repeatable)")
	set.StringToStringVar(&f.gates, "feature-gates", nil,
		"act like a cluster that changes a feature gate, as `GATE=true` or GATE=false")
	f.image.add(set)
	f.dependencies.add(set)
	return &f
}

// AddAttach adds --attach to cmd.
func (f *Flags) AddAttach(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.attach, "attach", "", "start nothing, and probe what already runs on this `HOST`")
}

// Input returns the flags that say how the input is read.
func (f *Flags) Input() *input.Flags { return f.input }

// RunTogether makes the chosen workloads run at the same time, one pod each, and
// reach one another. Without it, each is tested by itself.
func (f *Flags) RunTogether() { f.together = true }

// TestEach chooses every long-running workload unless one is named. One that cannot
// run then has obstacles in the plan, and is no error.
func (f *Flags) TestEach() { f.each = true }

// Except makes --all skip the workloads with these names. If none is left, the
// plan has no Specs.
func (f *Flags) Except(names []string) { f.except = names }

// CheckForCluster refuses what has no meaning in a cluster.
func (f *Flags) CheckForCluster(cmd *cobra.Command) error {
	var errs []error
	if cmd.ArgsLenAtDash() >= 0 {
		errs = append(errs, cli.Usage(cmd, errors.New("-- CMD… runs on this host, and does not go with --context")))
	}
	for _, name := range strings.Fields("local container pod-ip port feature-gates network add-host publish platform dependency compose") {
		if cmd.Flags().Changed(name) {
			errs = append(errs, cli.Usage(cmd, fmt.Errorf("--%s does not apply with --context", name)))
		}
	}
	return errors.Join(errs...)
}

// InCluster plans for the namespace of a cluster that has this version.
func (f *Flags) InCluster(cluster source.Cluster, version string) {
	f.namespace = cluster.Namespace
	f.input.RenderFor(cluster, version)
}

// mode returns where the app runs, and refuses flags that have no effect there.
func (f *Flags) mode(cmd *cobra.Command, command []string) (plan.Mode, error) {
	mode := plan.Images
	switch {
	case cmd.ArgsLenAtDash() >= 0 && len(command) == 0:
		return 0, text.Hint(errors.New("no command follows --"), "give the command that starts your app, or leave out -- to run the image")
	case f.attach != "" && len(command) > 0:
		return 0, text.Hint(errors.New("--attach starts nothing, so it takes no command"), "leave out one of the two")
	case f.all && len(f.workloads) > 0:
		return 0, text.Hint(errors.New("--all and --workload both choose the workloads"), "leave out one of the two")
	case f.attach != "":
		mode = plan.Attached
	case len(command) > 0:
		mode = plan.Command
	case f.local:
		mode = plan.Local
	}
	only := func(applies bool, where string, names ...string) error {
		for _, name := range names {
			if !applies && cmd.Flags().Changed(name) {
				return cli.Usage(cmd, fmt.Errorf("--%s applies only %s", name, where))
			}
		}
		return nil
	}
	d := f.dependencies
	usesEngine := mode == plan.Images || d.compose != "" || len(d.with) > 0 && !f.local
	return mode, errors.Join(
		only(usesEngine, "to images and to Compose services", "allow-privileged", "allow-network"),
		only(mode == plan.Images, "to images, and not with --local, --attach or -- CMD…", append(f.image.names(), "image")...),
		only(mode == plan.Images || mode == plan.Local, "to images and to --local", "skip"),
		only(mode != plan.Attached, "to an app that Sonde starts, and not with --attach", f.dependencies.names()...),
		only(mode == plan.Command, "with -- CMD…", "container"),
		only(mode == plan.Command || mode == plan.Local, "to host processes, with --local or -- CMD…", "pod-ip"),
	)
}
