package diagnose

import (
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
)

const (
	flagName = "diagnose"
	variable = "SONDE_DIAGNOSE"
)

// AddFlag adds --diagnose to cmd.
func AddFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(flagName, true, "say why a probe fails, which can take a few extra requests; "+variable+"=0 also turns it off")
}

// Enabled reports whether diagnosis is on for a command that has the flag, which
// wins over SONDE_DIAGNOSE.
func Enabled(cmd *cobra.Command) (bool, error) {
	value := os.Getenv(variable)
	if value == "" || cmd.Flags().Changed(flagName) {
		return cmd.Flags().GetBool(flagName)
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, cli.Hint(fmt.Errorf("%s is %q", variable, value), "set it to 0 to turn diagnosis off, or to 1")
	}
	return on, nil
}
