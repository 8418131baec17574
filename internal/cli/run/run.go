//go:build unix

// Package run is the run command.
package run

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/cli/project"
	"github.com/sonde/sonde/internal/diagnose/pods"
	"github.com/sonde/sonde/internal/text"
)

type options struct {
	limit      time.Duration
	untilReady bool
	listen     string
	verbose    bool
	format     *cli.Format
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "run [PATH…] [-- CMD…]",
		Short: "Run a pod under the kubelet's probes, and show what happens",
		Long: `Run starts a pod, probes it on the manifest's schedule, and kills and restarts
it as the kubelet would. It closes with what happened, and why.

` + podflags.Help + `

It runs until you press Ctrl-C; press it again to kill at once. With --for or
--until-ready, it exits 0 only if every pod is ready (or has succeeded) at the
end, nothing restarted, and no probe errored.`,
		Example: `  sonde run deploy.yaml                       run the images
  sonde run deploy.yaml -- go run ./server    run your command in place of the image
  sonde run --until-ready --for 60s pod.yaml  in CI: ready within a minute, no restart
  sonde run --attach localhost deploy.yaml    probe what already runs
  helm template . | sonde run --workload api -`,
	}
	flags := podflags.AddFlags(cmd)
	flags.AddAttach(cmd)
	flags.RunTogether()
	project.AddFlag(cmd)
	set := cmd.Flags()
	set.DurationVar(&o.limit, "for", 0, "stop after this long, and judge the pod")
	set.BoolVar(&o.untilReady, "until-ready", false, "stop when the pod is ready, and judge it; --for is the limit")
	set.StringVar(&o.listen, "listen", "", "serve /livez, /readyz, /startupz, /status and /metrics at `[HOST]:PORT` (loopback without HOST)")
	set.BoolVarP(&o.verbose, "verbose", "v", false, "show every attempt")
	cli.AddDiagnoseFlag(cmd)
	o.format = cli.FormatFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, _, err := project.Apply(cmd, args, streams)
		if err != nil {
			return err
		}
		if set.Changed("for") && o.limit <= 0 {
			return text.Hint(fmt.Errorf("--for %v is not positive", o.limit), "give a time such as 30s")
		}
		diagnosing, err := cli.DiagnoseEnabled(cmd)
		if err != nil {
			return err
		}
		planned, err := flags.Plan(cmd, args, streams)
		if err != nil {
			return err
		}
		if len(planned.Specs) == 0 {
			return text.Hint(errors.New("no workload is left to run"), "name one with --workload")
		}
		stop, kill, release := podflags.Interruptible(cmd.Context())
		defer release()
		s := &session{options: o, streams: streams, plan: planned}
		if diagnosing {
			s.watcher = pods.NewWatcher()
		}
		defer s.close()
		if err := s.open(stop); err != nil {
			return err
		}
		return s.run(stop, kill)
	}
	return cmd
}

// judged reports whether the exit code is a verdict on the pods.
func (o options) judged() bool { return o.limit > 0 || o.untilReady }
