// Package lint is the lint command.
package lint

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

const (
	formatSARIF  cli.Format = "sarif"
	formatGitHub cli.Format = "github"
)

type options struct {
	format                       *cli.Format
	failOn                       string
	disable                      []string
	notes, allowEmpty, listRules bool
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "lint PATH…",
		Short: "Find mistakes in probes without running anything",
		Long: `Lint reads files, folders or standard input (-), and reports what the API
server would reject, probes that can never fail or never pass, and timings that
do harm. It never runs or dials anything.

To switch a rule off for one workload, annotate it or its pod template:
  ` + lint.IgnoreAnnotation + `: slow-recovery, CONTAINER/foreign-host

Exit codes: 0 no errors, 1 errors, 2 a file could not be read or there is no
container in the input.`,
		Example: `  sonde lint deploy/
  helm template ./chart | sonde lint -
  kubectl get pods -A -o yaml | sonde lint --notes -
  sonde lint --fail-on warning --disable slow-recovery -o github deploy/`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.listRules {
				return listRules(streams.Out, *o.format)
			}
			if len(args) == 0 {
				return input.NoPath(cmd)
			}
			return o.run(streams, args)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.failOn, "fail-on", "error", "least `severity` that gives exit 1: error, warning, note or never")
	flags.StringSliceVar(&o.disable, "disable", nil, "switch these `rules` off (comma-separated, repeatable)")
	flags.BoolVar(&o.notes, "notes", false, "show notes and every skipped object; json and sarif always have the notes")
	flags.BoolVar(&o.allowEmpty, "allow-empty", false, "exit 0 if the input has no container, as when linting changed files")
	flags.BoolVar(&o.listRules, "list-rules", false, "list the rules and exit")
	o.format = cli.FormatFlag(cmd, formatSARIF, formatGitHub)

	var names []string
	for _, rule := range lint.Rules {
		names = append(names, cobra.CompletionWithDesc(rule.Name, rule.Summary))
	}
	// These fail only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("disable", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions([]string{"error", "warning", "note", "never"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o *options) run(streams *cli.Streams, paths []string) error {
	failOn, ok := map[string]lint.Severity{"note": lint.Note, "warning": lint.Warning, "error": lint.Error, "never": lint.Error + 1}[o.failOn]
	if !ok {
		return text.Hint(fmt.Errorf("--fail-on %q is not a severity", o.failOn), "give error, warning, note or never")
	}
	settings := lint.Options{HideNotes: !o.notes && failOn != lint.Note && (*o.format == cli.Text || *o.format == formatGitHub)}
	for _, name := range o.disable {
		rule, err := lint.RuleNamed(strings.TrimSpace(name))
		if err != nil {
			return text.Hint(fmt.Errorf("--disable: %w", err), lint.RulesHint)
		}
		settings.Disabled = append(settings.Disabled, rule)
	}

	set := source.Load(paths, streams.In).Set
	report := lint.Run(set, settings)
	unjudged := text.Join(set.Errors)
	if !o.allowEmpty {
		unjudged = input.Fault(set)
	}
	out := bufio.NewWriter(streams.Out)
	var err error
	switch *o.format {
	case cli.JSON:
		err = writeJSON(out, report)
	case formatSARIF:
		err = writeSARIF(out, report, unjudged == nil)
	case formatGitHub:
		writeGitHub(out, report)
	default:
		textView{out, output.Palette(streams.Out), o.notes}.write(report)
	}
	if err := errors.Join(err, out.Flush(), unjudged); err != nil {
		return err
	}
	for severity := failOn; severity <= lint.Error; severity++ {
		if report.Count(severity) > 0 {
			return cli.ErrFailed
		}
	}
	return nil
}

func listRules(w io.Writer, format cli.Format) error {
	if format == cli.JSON {
		return output.NewJSONEncoder(w).Encode(lint.Rules)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, rule := range lint.Rules {
		fmt.Fprintf(table, "%s\t%s\t%s\n", rule.Name, rule.Severity, rule.Summary)
	}
	return table.Flush()
}
