//go:build unix

// Package initialize is the init command.
package initialize

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/text"
)

var errOneWorkload = text.Hint(errors.New("init works on one workload at a time"), "choose it with --name")

type options struct {
	name, service string
	startLimit    time.Duration
	drills        []drill.Name
	pod           *podflags.Flags
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "init [--image REF | COMPOSE-FILE --service NAME | MANIFEST…] [-- CMD…]",
		Short: "Write and prove probes for an app that has none, or sonde.yaml for a chart",
		Long: `Init runs your app, sees which ports it opens, and looks for its health checks.
It prints a Deployment and a Service, or the manifest that you gave, with
startup, liveness and readiness probes and a preStop sleep. A comment on each
gives the evidence. It changes no file.

It then proves the result with the drills of sonde test, and reports them on
standard error.

For a chart or a kustomization, or with no argument in a folder that has one, init
runs nothing. It writes a new sonde.yaml with the workloads and what they lack.

Exit codes: 0 the drills passed, 1 a drill failed and the manifest was still
printed, 2 the app could not be examined or a drill could not be judged.`,
		Example: `  sonde init
  sonde init --image shop:dev > deploy.yaml
  sonde init --name shop -- ./server > deploy.yaml
  sonde init compose.yaml --service web > deploy.yaml
  sonde init deploy.yaml > with-probes.yaml`,
	}
	o.pod = podflags.AddFlags(cmd)
	set := cmd.Flags()
	set.StringVar(&o.name, "name", "", "the `NAME` of the new workload, or of the one to choose in a manifest")
	set.StringVar(&o.service, "service", "", "the service of the Compose file, by `NAME`")
	set.DurationVar(&o.startLimit, "start-limit", time.Minute, "wait this long for ports to open and checks to pass")
	named := set.StringSlice("drills", nil, "prove with only these drills, by `NAME`, or with none")
	set.Lookup("container").Usage = "the container that gets the probes, by `NAME`"
	set.Lookup("image").Usage = "the app's image as `REF`; with a manifest, another image to run, as [CONTAINER=]REF"
	set.Lookup("all").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("name", "workload")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if set.Changed("all") {
			return errOneWorkload
		}
		if o.startLimit <= 0 {
			return text.Hint(fmt.Errorf("--start-limit %v is not positive", o.startLimit), "give a time such as 2m")
		}
		if err := o.chooseDrills(*named); err != nil {
			return err
		}
		return (&run{options: o, cmd: cmd, streams: streams}).run(args)
	}
	return cmd
}

// chooseDrills leaves the drills nil for all, and empty for none.
func (o *options) chooseDrills(named []string) error {
	if len(named) == 1 && named[0] == "none" {
		o.drills = []drill.Name{}
		return nil
	}
	known := map[string]drill.Name{}
	var names []string
	for _, name := range runner.Names() {
		known[string(name)], names = name, append(names, string(name))
	}
	for _, name := range named {
		found, ok := known[strings.TrimSpace(name)]
		if !ok {
			return text.Hint(fmt.Errorf("no drill is named %q", name), "the drills are %s; or give none alone", text.List(names))
		}
		o.drills = append(o.drills, found)
	}
	return nil
}
