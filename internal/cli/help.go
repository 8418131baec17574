package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// longestPlainList is the most flags that the help lists without headings.
const longestPlainList = 20

// flagGroups are in the order of the help. A flag that is in none comes first, under "Flags".
var flagGroups = []struct{ heading, names string }{
	{"Input", "config workload all values set release kube-version feature-gates fetch render exclude"},
	{"Cluster", "cluster kubeconfig context namespace all-namespaces selector as as-group upgrade-from agent-image keep"},
	{"Where the app runs", "image platform local build attach container skip env env-file volume port pod-ip publish"},
	{"Dependencies", "with without dependency compose network add-host"},
	{"Traffic", "request header clients keep-alive endpoint-lag load load-for"},
	{"Outages", "fault outage-for recover-limit outage-begin outage-end"},
	{"Counts and time limits", "starts jobs watch start-limit hang-for shutdown-limit"},
	{"Permissions", "allow-host allow-network allow-privileged allow-cluster-objects"},
	{"Output", "output junit html verbose listen diagnose"},
}

// GroupFlags puts headings into the long lists of flags in the help of root's commands.
func GroupFlags(root *cobra.Command) {
	plain := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		var usage strings.Builder
		out := cmd.OutOrStderr()
		cmd.SetOut(&usage)
		err := plain(cmd)
		cmd.SetOut(out)
		flags := cmd.LocalFlags()
		list := "Flags:\n" + strings.TrimRight(flags.FlagUsages(), " \n")
		fmt.Fprint(out, strings.Replace(usage.String(), list, groupedUsages(flags), 1))
		return err
	})
}

func groupedUsages(flags *pflag.FlagSet) string {
	var all []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag) })
	usages := func(heading string, flags []*pflag.Flag) string {
		set := pflag.FlagSet{} // which keeps the order of its flags
		for _, flag := range flags {
			set.AddFlag(flag)
		}
		return heading + ":\n" + strings.TrimRight(set.FlagUsages(), " \n")
	}
	if len(all) <= longestPlainList {
		return usages("Flags", all)
	}
	var sections []string
	for _, group := range flagGroups {
		var members []*pflag.Flag
		for name := range strings.FieldsSeq(group.names) {
			if i := slices.Index(all, flags.Lookup(name)); i >= 0 {
				members, all = append(members, all[i]), slices.Delete(all, i, i+1)
			}
		}
		if members != nil {
			sections = append(sections, usages(group.heading, members))
		}
	}
	return strings.Join(slices.Insert(sections, 0, usages("Flags", all)), "\n\n")
}
