//go:build unix

package main

import (
	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/initialize"
	"github.com/sonde/sonde/internal/cli/run"
	"github.com/sonde/sonde/internal/cli/test"
)

// podCommands are the commands that start a pod.
func podCommands(streams *cli.Streams) []*cobra.Command {
	return []*cobra.Command{
		test.New(streams),
		run.New(streams),
		initialize.New(streams),
	}
}
