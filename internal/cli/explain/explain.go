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
	"github.com/sonde/sonde/internal/cli/kubeflags"
	"github.com/sonde/sonde/internal/cli/project"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/explanation"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/owners"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

type options struct {
	format              *cli.Format
	input               *input.Flags
	audit               *kubeflags.Audit
	workload, container string
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "explain [PATH…]",
		Short: "Say what the numbers in each probe mean, in seconds",
		Long: `Explain reads files, folders, standard input (-) or a cluster. It says how long
each container may take to start, and how soon it is ready, unready, killed and
restarted. Each time is a range, because the kubelet's timers do not start with
the container. It starts no container and sends no probe.`,
		Example: `  sonde explain deploy.yaml
  sonde explain --cluster -n shop deployment/web
  sonde explain --workload web -c app -o json deploy/`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := o.load(cmd, args, streams)
			if err != nil {
				return err
			}
			return o.run(streams, in)
		},
	}
	cmd.Flags().StringVar(&o.workload, "workload", "", "only the workload of this `name`")
	cmd.Flags().StringVarP(&o.container, "container", "c", "", "only the containers of this `name`")
	o.format, o.input = cli.FormatFlag(cmd), input.AddFlags(cmd)
	o.audit = kubeflags.AddAudit(cmd)
	project.AddFlag(cmd)
	return cmd
}

// load reads the cluster, or else the paths.
func (o *options) load(cmd *cobra.Command, args []string, streams *cli.Streams) (*source.Input, error) {
	if in, err := o.audit.Load(args, streams); in != nil || err != nil {
		return in, err
	}
	paths, _, err := project.Apply(cmd, args, streams)
	if err != nil {
		return nil, err
	} else if len(paths) == 0 {
		return nil, input.NoPath(cmd)
	}
	if _, err := o.input.KubeVersion(streams); err != nil {
		return nil, err
	}
	o.input.Variants = true
	return o.input.Load(cmd.Context(), paths, streams), nil
}

func (o *options) run(streams *cli.Streams, in *source.Input) error {
	set := in.Set
	containers, rejected := o.choose(in)
	unjudged := errors.Join(input.Fault(set), text.Join(rejected))
	if unjudged == nil && containers == nil {
		unjudged = text.Hint(fmt.Errorf("no container matches --workload %q and --container %q", o.workload, o.container), "leave both out to see every name")
	}
	out := bufio.NewWriter(streams.Out)
	var err error
	if *o.format == cli.JSON {
		notJudged := subject.NewNotJudged(set.Skipped, slices.Concat(set.Errors, rejected))
		err = explanation.WriteJSON(out, containers, notJudged, subject.NewCoverage(in.Coverage, nil))
	} else {
		view := explanation.Text{Out: out, Paint: output.Palette(streams.Out), Columns: output.Columns(streams.Out)}
		for _, c := range containers {
			view.Write(c)
		}
		subject.WriteSkipped(out, view.Paint, set, false)
		if in.Total() > 1 {
			fmt.Fprintln(out, subject.DescribeCoverage(in.Coverage))
		}
	}
	return errors.Join(err, out.Flush(), unjudged)
}

// groups returns those that --workload names. It can name a top owner, or any
// workload that one owns.
func (o *options) groups(set *manifest.Set) []*owners.Group {
	all := owners.Groups(set.Workloads)
	if o.workload == "" {
		return all
	}
	if named := slices.DeleteFunc(all, func(g *owners.Group) bool { return g.Name != o.workload }); len(named) > 0 {
		return named
	}
	var named []*owners.Group
	for _, w := range set.Workloads {
		if w.Name == o.workload {
			named = append(named, &owners.Group{Kind: w.Kind, Name: w.Name, Members: []*manifest.Workload{w}})
		}
	}
	return named
}

// choose returns each container once, with the environments in which it is the same.
func (o *options) choose(in *source.Input) (containers []*explain.Container, rejected []*manifest.Error) {
	first := map[[4]string][]*explain.Container{}
	for _, group := range o.groups(in.Set) {
		found, problems := explain.Group(group)
		rejected = append(rejected, problems...)
		for _, c := range found {
			c.Environments = in.Environments(group.Members[0])
			key := [4]string{c.Workload.File, c.Workload.Namespace, c.Workload.Name, c.Spec.Name}
			switch i := slices.IndexFunc(first[key], c.SameAs); {
			case o.container != "" && c.Spec.Name != o.container:
			case i >= 0 && c.Environments != nil:
				first[key][i].Environments = slices.Concat(first[key][i].Environments, c.Environments)
			default:
				containers, first[key] = append(containers, c), append(first[key], c)
			}
		}
	}
	return containers, rejected
}
