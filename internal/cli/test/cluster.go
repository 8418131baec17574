//go:build unix

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/backend/cluster"
	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

type clusterFlags struct {
	cluster.Options
	upgradeFrom string
}

func (f *clusterFlags) add(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringVar(&f.Context, "context", "", "install the input in the cluster of this `context`, and run the drills there")
	set.StringVar(&f.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` that has the context")
	set.StringVarP(&f.Namespace, "namespace", "n", "", "use this `namespace`, which must have no workloads (default: a new one)")
	set.StringVar(&f.upgradeFrom, "upgrade-from", "", "start each rollout from the version at this `PATH` or Git revision")
	set.StringVar(&f.AgentImage, "agent-image", namespace.DefaultImage, "the `image` for Sonde's own pods; any with a shell")
	set.BoolVar(&f.Keep, "keep", false, "leave the app in the cluster for "+text.Duration(namespace.Lease))
	set.BoolVar(&f.AllowClusterObjects, "allow-cluster-objects", false, "also install cluster-wide objects, such as CRDs and ClusterRoles")
}

func (f *clusterFlags) check(cmd *cobra.Command) error {
	var errs []error
	for _, name := range []string{"context", "kubeconfig", "namespace", "upgrade-from", "agent-image", "keep", "allow-cluster-objects"} {
		switch flag := cmd.Flag(name); {
		case !flag.Changed:
		case flag.Value.String() == "": // as from a shell variable that is not set
			errs = append(errs, text.Hint(fmt.Errorf("--%s is empty", name), "give it a value, or leave it out"))
		case !cmd.Flags().Changed("context"):
			errs = append(errs, text.Hint(fmt.Errorf("--%s applies only with --context", name),
				"name the cluster with --context NAME; Sonde never takes the current one"))
		}
	}
	if f.Namespace != "" && len(validation.IsDNS1123Label(f.Namespace)) > 0 {
		errs = append(errs, text.Hint(fmt.Errorf("--namespace %q is not the name of a namespace", f.Namespace),
			"list them with kubectl get namespaces"))
	}
	return errors.Join(errs...)
}

// connect reads what the cluster is, so that the input is rendered for it. It changes nothing there.
func (s *suite) connect(cmd *cobra.Command, f *flags) (err error) {
	if err := f.pod.CheckForCluster(cmd); err != nil {
		return err
	}
	if s.cluster == nil {
		options := f.cluster.Options
		options.Note = s.noteOnce
		options.AllowNetwork, _ = cmd.Flags().GetBool("allow-network") // the flag exists
		if s.cluster, err = cluster.Connect(cmd.Context(), options); err != nil {
			return err
		}
	}
	f.pod.InCluster(s.cluster.Target())
	return nil
}

func (s *suite) noteOnce(format string, args ...any) {
	s.progress.tell(&workload{}, drill.Progress{Note: fmt.Sprintf(format, args...)})
}

// runInCluster tests one workload at a time, since each has the whole app to itself.
func (s *suite) runInCluster(ctx context.Context) (err error) {
	for _, g := range s.groups {
		if len(g.ready()) == 0 {
			continue
		}
		if err := s.runBuild(ctx, g.build); err != nil {
			return err
		}
		if err := g.chooseFaults(func(spec *podspec.Spec, name string) (string, error) {
			return cluster.DependencyName(g.plan.Plan, spec, name)
		}); err != nil {
			return err
		}
		s.noteIdleFlags(g, true)
		for _, w := range g.ready() {
			if ctx.Err() != nil || s.cluster.Err() != nil {
				return err
			}
			err = errors.Join(distinct([]error{err, w.test(ctx)})...)
		}
	}
	return err
}

func (w *workload) clusterBackend(ctx context.Context, spec *podspec.Spec, options drill.Options) (scenario.Backend, error) {
	g := w.group
	app := cluster.App{Plan: g.plan.Plan, Input: g.plan.Input, Spec: spec, Earlier: g.earlier}
	for _, other := range workloadsOf(w.suite.groups) {
		if other != w {
			app.Others = append(app.Others, cmp.Or(other.fixed, other.spec))
		}
	}
	options.Progress(drill.Progress{Drill: drill.Start, Step: "setting up " + w.suite.cluster.Where()})
	backend, err := w.suite.cluster.Backend(ctx, app, options)
	w.opened.Store(err == nil)
	return backend, err
}

// leaveCluster removes what the run has created. ctx ends with a second Ctrl-C.
func (s *suite) leaveCluster(ctx context.Context) error {
	if s.cluster == nil {
		return nil
	}
	err := s.cluster.Close(ctx)
	if err != nil {
		s.streams.PrintError(err)
		return cli.ErrReported
	}
	return nil
}
