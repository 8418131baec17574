//go:build unix

// Package test is the test command.
package test

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/cli/project"
)

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test [PATH…] [-- CMD…]",
		Short: "Try slow starts, hangs, outages, shutdown and a rollout, and prove a fix",
		Long: `Test runs each long-running workload through drills, under its own probes at their
own periods, and under traffic to the ports of its Services.

  start      the app must start within its budget, and then stay Ready
  latency    probes must answer within half of their timeout
  hang       liveness must notice a frozen app
  outage     losing a dependency must not restart the app, and it must recover
  shutdown   each container must exit without SIGKILL, and its preStop hook must run
  rollout    a deploy must lose no request
  drain      each pod can be evicted, and no request is lost (only with --context)

` + podflags.Help + `

With --context, the whole input is installed in a new namespace of that cluster,
with its real replicas, and removed at the end. Sonde never takes the current context.

The load and outage commands run in /bin/sh, and find the pod in SONDE_POD_IP,
SONDE_POD_PORT and SONDE_POD_ADDR.

It exits 1 if a drill failed, and otherwise 2 if one could not be judged, or was
named in --drills and skipped.`,
		Example: `  sonde test deploy.yaml
  sonde test ./chart --fix
  sonde test ./chart --context kind-ci --upgrade-from origin/main
  sonde test deploy.yaml --fix --build 'go build -o server .' -- ./server
  sonde test deploy.yaml --drills rollout --request 'POST /orders' --keep-alive
  sonde test deploy.yaml --workload web --fault db=slow:2s`,
	}
	addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		groups, err := project.Groups(cmd, args, streams, addFlags)
		if err != nil {
			return err
		}
		s := &suite{streams: streams, flags: groups[0].Flags, progress: newProgress(streams)}
		streams.Guard = s.progress.aside
		for _, g := range groups {
			g.Flags.pod.Except(g.Except)
			if err := s.add(g.Cmd, g.Args, g.Flags); err != nil {
				return err
			}
		}
		if !cmd.Flags().Changed("workload") && !cmd.Flags().Changed("all") {
			s.noteUnlisted()
		}
		stop, now, release := podflags.Interruptible(cmd.Context())
		defer release()
		err = s.run(stop)
		return cmp.Or(err, s.leaveCluster(now))
	}
	return cmd
}
