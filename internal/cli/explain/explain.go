// Package explain is the explain command.
package explain

import (
	"bufio"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

type options struct {
	format              *cli.Format
	workload, container string
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "explain PATH…",
		Short: "Say what the numbers in each probe mean, in seconds",
		Long: `Explain reads files, folders or standard input (-), and says for each container
how long it may take to start, and how soon it is ready, unready, killed and
restarted. Each time is a range, because the kubelet's clock is not aligned with
the container. It never runs or dials anything.`,
		Example: `  sonde explain deploy.yaml
  kubectl get deployment web -o yaml | sonde explain -
  sonde explain --workload web -c app -o json deploy/`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return input.NoPath(cmd)
			}
			return o.run(streams, args)
		},
	}
	cmd.Flags().StringVar(&o.workload, "workload", "", "only the workload of this `name`")
	cmd.Flags().StringVarP(&o.container, "container", "c", "", "only the containers of this `name`")
	o.format = cli.FormatFlag(cmd)
	return cmd
}

func (o *options) run(streams *cli.Streams, paths []string) error {
	set := source.Load(paths, streams.In).Set
	containers, rejected := o.choose(set)
	unjudged := errors.Join(input.Fault(set), text.Join(rejected))
	if unjudged == nil && containers == nil {
		unjudged = text.Hint(fmt.Errorf("no container matches --workload %q and --container %q", o.workload, o.container), "leave both out to see every name")
	}
	out := bufio.NewWriter(streams.Out)
	var err error
	if *o.format == cli.JSON {
		err = writeJSON(out, containers, subject.NewLeftovers(set.Skipped, slices.Concat(set.Errors, rejected)))
	} else {
		view := textView{out, output.Palette(streams.Out), width(streams.Out)}
		for _, c := range containers {
			view.write(c)
		}
		subject.WriteSkipped(out, view.paint, set, false)
	}
	return errors.Join(err, out.Flush(), unjudged)
}

func (o *options) choose(set *manifest.Set) (containers []*explain.Container, rejected []*manifest.Error) {
	for _, w := range set.Workloads {
		if o.workload != "" && w.Name != o.workload {
			continue
		}
		found, problems := explain.Workload(w)
		rejected = append(rejected, problems...)
		for _, c := range found {
			if o.container == "" || c.Spec.Name == o.container {
				containers = append(containers, c)
			}
		}
	}
	return containers, rejected
}
