package cli

import (
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/text"
)

const (
	diagnoseFlag     = "diagnose"
	diagnoseVariable = "SONDE_DIAGNOSE"
)

// AddDiagnoseFlag adds --diagnose to cmd.
func AddDiagnoseFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(diagnoseFlag, true, "say why a probe fails, which can take a few extra requests; "+diagnoseVariable+"=0 also turns it off")
}

// DiagnoseEnabled reports whether diagnosis is on for a command that has the flag, which
// wins over SONDE_DIAGNOSE.
func DiagnoseEnabled(cmd *cobra.Command) (bool, error) {
	value := os.Getenv(diagnoseVariable)
	if value == "" || cmd.Flags().Changed(diagnoseFlag) {
		return cmd.Flags().GetBool(diagnoseFlag)
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, text.Hint(fmt.Errorf("%s is %q", diagnoseVariable, value), "set it to 0 to turn diagnosis off, or to 1")
	}
	return on, nil
}
