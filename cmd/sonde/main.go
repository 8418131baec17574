// Sonde runs a manifest's probes on a laptop or in CI with the kubelet's own
// verdicts, says why they fail, and proves a fix.
package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/check"
	"github.com/sonde/sonde/internal/cli/explain"
	"github.com/sonde/sonde/internal/cli/inject"
	"github.com/sonde/sonde/internal/cli/lint"
	"github.com/sonde/sonde/internal/cli/relay"
	"github.com/sonde/sonde/internal/cli/why"
)

func main() {
	streams := cli.Standard()
	os.Exit(cli.Execute(context.Background(), newRoot(streams), streams, os.Args[1:]))
}

func newRoot(streams *cli.Streams) *cobra.Command {
	root := &cobra.Command{
		Use:   "sonde",
		Short: "Run Kubernetes probes with the kubelet's verdicts, without a cluster",
		Long: `Sonde runs a manifest's probes on a laptop or in CI with the kubelet's own
verdicts, says why they fail, and proves a fix.

Exit codes: 0 all is well, 1 a fault was found, 2 Sonde could not judge.`,
		Example: `  sonde test deploy.yaml              test starts, hangs, outages and rollouts
  sonde run deploy.yaml -- ./server   watch what the kubelet does to your app
  sonde lint ./chart                  find mistakes without running anything
  sonde init --image shop:dev         write probes for an app that has none
  sonde why -n shop                   say why pods in a cluster restart`,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-sonde") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sonde"}
	}
	root.AddCommand(podCommands(streams)...)
	root.AddCommand(
		check.New(streams),
		lint.New(streams),
		explain.New(streams),
		why.New(streams),
		inject.New(streams),
		relay.New(streams),
	)
	cli.GroupFlags(root)
	return root
}
