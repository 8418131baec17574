package kubeflags

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/source"
)

// An Audit is --cluster and the flags that go with it.
type Audit struct {
	flags   *Flags
	cluster bool
}

// AddAudit adds --cluster and kubectl's flags to cmd.
func AddAudit(cmd *cobra.Command) *Audit {
	a := &Audit{flags: AddFlags(cmd)}
	cmd.Flags().BoolVar(&a.cluster, "cluster", false, "read the workloads of a cluster instead of files; arguments are then KIND/NAME")
	return a
}

// Load reads the cluster's workloads. Without --cluster it returns nil, and the
// caller reads files.
func (a *Audit) Load(args []string, streams *cli.Streams) (*source.Input, error) {
	cmd := a.flags.cmd
	if !a.cluster {
		return nil, refuse(cmd, "applies only with --cluster", "namespace", "all-namespaces", "selector", "context",
			"kubeconfig", "as", "as-group")
	}
	if err := refuse(cmd, "does not apply with --cluster", "values", "set", "release", "render", "exclude", "fix"); err != nil {
		return nil, err
	}
	client, scope, err := a.flags.Connect(args)
	if err != nil {
		return nil, err
	}
	set, warnings, err := client.Manifests(cmd.Context(), scope)
	if err != nil {
		return nil, err
	}
	Warn(streams, warnings)
	return &source.Input{Set: set}, nil
}

func refuse(cmd *cobra.Command, why string, names ...string) error {
	var errs []error
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			errs = append(errs, cli.Usage(cmd, fmt.Errorf("--%s %s", name, why)))
		}
	}
	return errors.Join(errs...)
}
