package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/text"
)

// podCommands returns commands that only say why they cannot run on Windows.
func podCommands(*cli.Streams) (commands []*cobra.Command) {
	for _, name := range []string{"init", "run", "test"} {
		commands = append(commands, &cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				return text.Hint(fmt.Errorf("sonde %s needs Linux or macOS", name), "run it under WSL")
			},
		})
	}
	return commands
}
