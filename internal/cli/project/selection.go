package project

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/config"
)

// A selection says which workloads one group tests. The zero value leaves that
// to the user's flags.
type selection struct {
	// workload is the only one to test, if it has a name.
	workload config.Workload
	// all tests every workload, other than those in except.
	all    bool
	except []string
}

// selections splits the work of sonde test into groups.
func (p *project) selections(cmd *cobra.Command) (selections []selection) {
	named := valuesOf(cmd, workloadFlag)
	if len(p.file.Workloads) == 0 || (len(named) > 0 && isTrue(cmd, allFlag)) {
		return []selection{{}}
	}
	if len(named) == 0 {
		named = p.names()
		// --without leaves a listed workload out too, unless none would be left.
		without := valuesOf(cmd, "without")
		rest := slices.DeleteFunc(p.names(), func(name string) bool { return slices.Contains(without, name) })
		if len(rest) > 0 {
			named = rest
		}
	}
	for _, name := range named {
		selections = append(selections, selection{workload: p.entry(name)})
	}
	if isTrue(cmd, allFlag) {
		selections = append(selections, selection{all: true, except: named})
	}
	return selections
}

// parse gives a new command the user's arguments, with this selection in place of theirs.
func (s selection) parse(cmd *cobra.Command, arguments []string) error {
	flags, one := cmd.Flags(), s.workload.Name != ""
	flags.BoolP("help", "h", false, "") // cobra adds it only to the command that it runs
	err := flags.ParseAll(arguments, func(flag *pflag.Flag, value string) error {
		if one && (flag.Name == workloadFlag || flag.Name == allFlag) {
			return nil
		}
		return flags.Set(flag.Name, value)
	})
	switch {
	case err != nil:
		return err
	case one:
		return flags.Set(workloadFlag, s.workload.Name)
	case s.all:
		return flags.Set(allFlag, "true")
	}
	return nil
}

// valuesOf returns what the user gave for a flag that may be repeated.
func valuesOf(cmd *cobra.Command, name string) []string {
	if !cmd.Flags().Changed(name) {
		return nil
	}
	if list, ok := cmd.Flag(name).Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{cmd.Flag(name).Value.String()}
}

func isTrue(cmd *cobra.Command, name string) bool {
	on, err := cmd.Flags().GetBool(name)
	return err == nil && on
}
