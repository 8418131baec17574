// Sondelet is the part of Sonde that goes into images: check and relay, in a
// small static binary that imports nothing from Kubernetes.
package main

import (
	"context"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/check"
	"github.com/sonde/sonde/internal/cli/relay"
)

func main() {
	// Probing is waiting. More threads only cost time at start, and memory on a large node.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	streams := cli.Standard()
	root := &cobra.Command{
		Use:   "sondelet",
		Short: "Probe an app from inside its image or its pod, with the kubelet's verdicts",
		Example: `  sondelet check http://localhost:8080/healthz   a Docker HEALTHCHECK, with no shell
  sondelet relay                                 the sidecar that sonde inject adds`,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(check.New(streams), relay.New(streams))
	os.Exit(cli.Execute(context.Background(), root, streams, os.Args[1:]))
}
