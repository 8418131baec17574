// Package why is the why command.
package why

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/kubeflags"
	"github.com/sonde/sonde/internal/kube"
	view "github.com/sonde/sonde/internal/output/why"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/why"
)

type command struct {
	streams *cli.Streams
	cluster *kubeflags.Flags
	format  *cli.Format
	options why.Options
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	c := command{streams: streams}
	cmd := &cobra.Command{
		Use:   "why [KIND/NAME…] [FILE…]",
		Short: "Say why pods in a cluster restart or stay unready",
		Long: `Why reads pods, their owners, events and last log lines, and the Services and
budgets around them. For each trouble it says what happens, the cause and the
evidence, with a patch where a setting would cure it. Workloads that fail
because one dependency is down make one finding.

It never changes the cluster and never reads Secrets. It sends nothing to the
pods unless you pass --probe. Given a file, or - for standard input, it reads
the saved output of kubectl get pods,events -o yaml instead of a cluster.

It exits 0 if nothing is wrong, 1 with findings, and 2 if it could not look.`,
		Example: `  sonde why -n shop
  sonde why deploy/web --probe
  sonde why svc/db
  sonde why -A -o json
  kubectl get pods,events,deploy,rs,svc,pdb -o yaml > night.yaml; sonde why night.yaml`,
		RunE: c.run,
	}
	c.cluster = kubeflags.AddFlags(cmd)
	cmd.Flags().BoolVar(&c.options.Probe, "probe", false, "repeat each failing network probe through the API server")
	cmd.Flags().DurationVar(&c.options.Since, "since", time.Hour, "report restarts and failed pods that are over if they were within this `time`")
	c.format = cli.FormatFlag(cmd)
	return cmd
}

func (c *command) run(cmd *cobra.Command, args []string) error {
	if c.options.Since < 0 {
		return cli.Usage(cmd, fmt.Errorf("--since %s is negative", c.options.Since))
	}
	files := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !isFile(arg) })
	targets := slices.DeleteFunc(args, isFile)
	for _, arg := range targets {
		if _, err := kube.ParseTarget(arg); err != nil || slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(arg)) {
			return text.Hint(fmt.Errorf("%q is neither KIND/NAME nor a file", arg), "name a workload as in deploy/web, or a file with the output of kubectl get pods,events -o yaml")
		}
	}
	// Most of the heap is pods that stay, so Go's default would double the memory for nothing.
	debug.SetGCPercent(50)
	var snapshot *kube.Snapshot
	var warnings []error
	var err error
	if c.options.Config = c.cluster.Config; len(files) > 0 {
		snapshot, err = c.readFiles(cmd, files, targets)
	} else {
		snapshot, warnings, err = c.readCluster(cmd.Context(), targets)
	}
	if err != nil {
		kubeflags.Warn(c.streams, warnings)
		return err
	}
	c.options.Waiting = func() {
		c.streams.Note("--probe waits up to %s for a container to start again; without it, the answer comes at once",
			text.Duration(why.ProbeLimit))
	}
	report := why.Investigate(cmd.Context(), snapshot, c.options)
	kubeflags.Warn(c.streams, slices.Concat([]error{snapshot.EventsErr}, warnings, report.Warnings))
	if *c.format == cli.JSON {
		err = view.WriteJSON(c.streams.Out, report)
	} else {
		err = view.WriteText(c.streams.Out, report)
	}
	switch {
	case err != nil:
		return err
	case len(report.Findings) > 0:
		return cli.ErrFailed
	case report.Incomplete:
		return cli.ErrReported
	}
	return nil
}

// isFile tells a file from KIND/NAME. A folder such as deploy/web is not one.
func isFile(arg string) bool {
	info, err := os.Stat(arg)
	return arg == "-" || (err == nil && !info.IsDir())
}

func (c *command) readCluster(ctx context.Context, targets []string) (*kube.Snapshot, []error, error) {
	client, scope, err := c.cluster.Connect(targets)
	if err != nil {
		return nil, nil, err
	}
	c.options.Cluster = client
	return client.Read(ctx, scope)
}

func (c *command) readFiles(cmd *cobra.Command, files, targets []string) (*kube.Snapshot, error) {
	for _, name := range []string{"probe", "context", "kubeconfig", "as", "as-group"} {
		if cmd.Flags().Changed(name) {
			return nil, text.Hint(errors.New("--"+name+" needs a cluster, and a file was given"), "leave out one of the two")
		}
	}
	scope, err := c.cluster.Scope(targets)
	if err != nil {
		return nil, err
	}
	return kube.ReadDumps(files, c.streams.In, scope)
}
