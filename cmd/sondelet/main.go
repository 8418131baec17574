// Sondelet is the part of Sonde that goes into images. It is a small static
// binary that imports nothing from Kubernetes.
//
// The settings below save system calls and a goroutine at each start.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/cmd/sondelet/internal/startup"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/check"
	"github.com/sonde/sonde/internal/cli/healthprobe"
	"github.com/sonde/sonde/internal/cli/relay"
	"github.com/sonde/sonde/internal/text"
)

func main() {
	if os.Getenv("GOMAXPROCS") != "" {
		runtime.GOMAXPROCS(startup.DefaultProcs)
	}
	streams := cli.Standard()
	if healthprobe.IsProgramName(os.Args[0]) {
		os.Exit(healthprobe.Main(streams, os.Args[1:]))
	}
	if len(os.Args) > 1 && os.Args[1] == healthprobe.Command {
		os.Exit(healthprobe.Main(streams, os.Args[2:]))
	}
	root := &cobra.Command{
		Use:   "sondelet",
		Short: "Probe an app from inside its image or its pod, with the kubelet's verdicts",
		Example: `  sondelet check http://localhost:8080/healthz   a Docker HEALTHCHECK, with no shell
  sondelet relay                                 the sidecar that sonde inject adds`,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		Annotations:       map[string]string{cli.NeverExit2: ""},
		// Help and exit 0 would make a probe that lacks its arguments pass for ever.
		RunE: func(*cobra.Command, []string) error {
			return text.Hint(errors.New("no command was given"), "write a command such as sondelet check http://localhost:8080/healthz, or see sondelet --help")
		},
	}
	root.AddCommand(check.New(streams), relay.New(streams), healthprobe.Listing())
	os.Exit(cli.Execute(context.Background(), root, streams, os.Args[1:]))
}
