// Package project applies sonde.yaml to a command line.
package project

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/config"
	"github.com/sonde/sonde/internal/text"
)

const (
	configFlag   = "config"
	workloadFlag = "workload"
	clusterFlag  = "cluster"
	allFlag      = "all"
)

// AddFlag adds --config to cmd.
func AddFlag(cmd *cobra.Command) {
	cmd.Flags().String(configFlag, "", "take inputs and flags from this `file`, or from none (default: "+config.FileName+")")
}

// Apply sets the flags of cmd from the file, and returns its arguments with the
// file's added. The File is nil if none applies. It is for lint, explain and run.
func Apply(cmd *cobra.Command, args []string, streams *cli.Streams) ([]string, *config.File, error) {
	p, err := open(cmd, args, streams)
	if p == nil {
		return args, nil, err
	}
	var workload config.Workload
	if cmd.Name() == "run" {
		if workload, err = p.workloadToRun(cmd); err != nil {
			return nil, nil, err
		}
	}
	args, err = p.apply(cmd, args, workload)
	return args, p.file, err
}

// A Group is one command line: some workloads, and the flags for them.
type Group[T any] struct {
	Cmd   *cobra.Command
	Args  []string
	Flags T
	// Except names workloads that --all leaves out, because other groups have them.
	Except []string
}

// Groups returns a command line for each workload that has settings in the file,
// and one for the others. Without a file it returns the user's command line alone.
// addFlags must add the flags that cmd has.
func Groups[T any](cmd *cobra.Command, args []string, streams *cli.Streams, addFlags func(*cobra.Command) T) ([]Group[T], error) {
	p, err := open(cmd, args, streams)
	if err != nil {
		return nil, err
	}
	selections := []selection{{}}
	if p != nil {
		selections = p.selections(cmd)
	}
	var groups []Group[T]
	for _, s := range selections {
		g := Group[T]{Cmd: &cobra.Command{Use: cmd.Use}, Args: args, Except: s.except}
		// The name alone is enough for the messages that quote the command's path.
		(&cobra.Command{Use: cmd.Root().DisplayName()}).AddCommand(g.Cmd)
		g.Cmd.SetContext(cmd.Context())
		g.Flags = addFlags(g.Cmd)
		if err := s.parse(g.Cmd, cli.Arguments(cmd)); err != nil {
			return nil, err
		}
		if p != nil {
			if g.Args, err = p.apply(g.Cmd, args, s.workload); err != nil {
				return nil, err
			}
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// A project is a file, and how much of it applies to this command line.
type project struct {
	file    *config.File
	streams *cli.Streams
	// policyOnly is true if the file only says how to judge, and not what to read.
	policyOnly bool
	// cluster is true if the input is a live cluster, so that no key about files applies.
	cluster bool
}

// open returns nil if no file applies.
//
// A command line that names its own paths is complete. A file that someone adds to
// the repository must not make it run other commands or read other values, so it
// takes the file only with --config. The lint policy is the exception: it also
// holds when a commit hook names the changed files.
func open(cmd *cobra.Command, args []string, streams *cli.Streams) (*project, error) {
	paths, _ := cli.SplitAtDash(cmd, args)
	path, asked := cmd.Flag(configFlag).Value.String(), cmd.Flags().Changed(configFlag)
	if !asked {
		path = config.Find()
	}
	cluster := isTrue(cmd, clusterFlag)
	if path == "" || path == "none" || (cluster && !asked && cmd.Name() != "lint") {
		return nil, nil
	}
	file, err := config.Read(path)
	optional := !asked && (len(paths) > 0 || cluster)
	switch {
	case optional && errors.Is(err, config.ErrManifest):
		return nil, nil
	case optional && cmd.Name() != "lint":
		streams.Note("%s is not used, because the command line names its own input; add --config %[1]s to use it", path)
		return nil, nil
	case !asked && filepath.Base(path) != config.FileName:
		return nil, text.Hint(fmt.Errorf("%s is not read, because Sonde's settings are named %s", path, config.FileName),
			"rename it, name it with --config, or give --config none")
	case err != nil:
		return nil, err
	}
	return &project{file: file, streams: streams, policyOnly: optional, cluster: cluster}, nil
}

// workloadToRun returns the entry of the workload that sonde run starts, if it has one.
func (p *project) workloadToRun(cmd *cobra.Command) (config.Workload, error) {
	named, listed := valuesOf(cmd, workloadFlag), p.file.Workloads
	switch {
	case len(listed) == 0:
	case len(named) == 1:
		return p.entry(named[0]), nil
	case len(named) > 1 || isTrue(cmd, allFlag):
		p.streams.Note("the settings under workloads in %s are not used, because several workloads run together", p.file.Path)
	case len(listed) == 1:
		return listed[0], cmd.Flags().Set(workloadFlag, listed[0].Name)
	default:
		return config.Workload{}, text.Hint(fmt.Errorf("%s lists %d workloads", p.file.Path, len(listed)), "choose with --workload: %s", text.List(p.names()))
	}
	return config.Workload{}, nil
}

func (p *project) names() (names []string) {
	for _, w := range p.file.Workloads {
		names = append(names, w.Name)
	}
	return names
}

// entry returns the settings for a value of --workload. Either side may leave
// out the KIND/ or NAMESPACE/ before the name.
func (p *project) entry(name string) config.Workload {
	listed := p.file.Workloads
	i := slices.IndexFunc(listed, func(w config.Workload) bool { return strings.EqualFold(w.Name, name) })
	if i < 0 {
		i = slices.IndexFunc(listed, func(w config.Workload) bool {
			return strings.HasSuffix(w.Name, "/"+name) || strings.HasSuffix(name, "/"+w.Name)
		})
	}
	if i < 0 {
		return config.Workload{Name: name}
	}
	return config.Workload{Name: name, Settings: listed[i].Settings}
}
