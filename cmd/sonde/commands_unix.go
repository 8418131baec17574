//go:build unix

package main

import (
	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cmd/run"
	"github.com/sonde/sonde/internal/cmd/test"
)

// podCommands are the commands that start a pod.
func podCommands(streams *cli.Streams) []*cobra.Command {
	return []*cobra.Command{
		test.New(streams),
		run.New(streams),
	}
}
