// Package lint is the lint command.
package lint

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/cli/kubeflags"
	"github.com/sonde/sonde/internal/cli/project"
	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/findings"
	"github.com/sonde/sonde/internal/output/outfile"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

const (
	formatSARIF  cli.Format = "sarif"
	formatGitHub cli.Format = "github"
)

// never is the value of --fail-on that no finding reaches.
const never = lint.Error + 1

type options struct {
	streams                           *cli.Streams
	input                             *input.Flags
	audit                             *kubeflags.Audit
	format                            *cli.Format
	failOn                            string
	baseline, writeBaseline           string
	disable                           []string
	notes, allowEmpty, listRules, fix bool
	policy                            lint.Policy
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	o := options{streams: streams}
	cmd := &cobra.Command{
		Use:   "lint [PATH…]",
		Short: "Find mistakes in probes without running anything",
		Long: `Lint reads files, folders, standard input (-) or a cluster, and renders what Helm,
kustomize, Flux, Argo CD and helmfile would deploy. It reports what the API server
would reject, probes that can never fail or never pass, and timings and rollouts
that do harm. It starts no container and sends no probe.

To suppress a rule for one workload, annotate it or its pod template:
  ` + podspec.IgnoreAnnotation + `: slow-recovery, CONTAINER/foreign-host
Severities and exceptions for a whole repository go in sonde.yaml.

Exit codes: 0 no errors, 1 errors, 2 something deployable was not judged, or there
is no container in the input.`,
		Example: `  sonde lint deploy/
  sonde lint --fix deploy/
  sonde lint --cluster -A
  sonde lint --write-baseline lint-baseline.yaml deploy/
  sonde lint --baseline lint-baseline.yaml --fail-on warning -o github deploy/`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.listRules && *o.format == cli.JSON {
				return output.NewJSONEncoder(streams.Out).Encode(lint.Rules)
			} else if o.listRules {
				return findings.WriteRules(streams.Out)
			}
			args, err := o.applyProject(cmd, args)
			if err != nil {
				return err
			}
			return o.run(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.failOn, "fail-on", "error", "lowest `severity` that gives exit 1: error, warning, note or never")
	flags.StringSliceVar(&o.disable, "disable", nil, "switch these `rules` off (comma-separated, repeatable)")
	flags.BoolVar(&o.notes, "notes", false, "show notes and every skipped object; json and sarif always have the notes")
	flags.BoolVar(&o.allowEmpty, "allow-empty", false, "exit 0 if the input has no container, and skip broken YAML that is not Kubernetes")
	flags.BoolVar(&o.listRules, "list-rules", false, "list the rules and exit")
	flags.BoolVar(&o.fix, "fix", false, "edit the files where there is only one sensible fix, as for a misspelt key")
	flags.StringVar(&o.baseline, "baseline", "", "suppress the findings that this `file` lists")
	flags.StringVar(&o.writeBaseline, "write-baseline", "", "write the findings, and what was not judged, to this `file`")
	o.format, o.input = cli.FormatFlag(cmd, formatSARIF, formatGitHub), input.AddFlags(cmd)
	o.audit = kubeflags.AddAudit(cmd)
	project.AddFlag(cmd)

	var names []string
	for _, rule := range lint.Rules {
		names = append(names, cobra.CompletionWithDesc(rule.Name, rule.Summary))
	}
	// These fail only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("disable", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions([]string{"error", "warning", "note", "never"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// applyProject takes the policy, flags and inputs from sonde.yaml, and returns the arguments.
func (o *options) applyProject(cmd *cobra.Command, args []string) ([]string, error) {
	cluster, _ := cmd.Flags().GetBool("cluster")
	paths := args
	if cluster {
		paths = []string{"-"} // with a path named, the file's inputs do not apply
	}
	paths, file, err := project.Apply(cmd, paths, o.streams)
	if file != nil {
		o.policy = file.Policy
	}
	if cluster {
		return args, err
	}
	return paths, err
}

// parse checks the flags, and returns what they mean for a run.
func (o *options) parse() (settings lint.Options, failOn lint.Severity, err error) {
	failOn, _ = lint.SeverityNamed(o.failOn)
	if o.failOn == "never" {
		failOn = never
	} else if failOn < lint.Note {
		return settings, 0, text.Hint(fmt.Errorf("--fail-on %q is not a severity", o.failOn), "give error, warning, note or never")
	}
	settings = lint.Options{
		Policy: o.policy, Now: time.Now(), IsPatch: lint.PatchFiles(),
		HideNotes: !o.notes && failOn != lint.Note && (*o.format == cli.Text || *o.format == formatGitHub),
	}
	for _, name := range o.disable {
		rule, err := lint.RuleNamed(strings.TrimSpace(name))
		if err != nil {
			return settings, 0, text.Hint(fmt.Errorf("--disable: %w", err), lint.RulesHint)
		}
		settings.Disabled = append(settings.Disabled, rule)
	}
	if settings.Version, err = o.input.KubeVersion(o.streams); err != nil {
		return settings, 0, err
	}
	switch {
	case o.baseline == "":
	case o.writeBaseline == "":
		settings.Baseline, err = lint.ReadBaseline(o.baseline)
	case filepath.Clean(o.baseline) != filepath.Clean(o.writeBaseline):
		o.streams.Note("%s is not applied, because a new baseline holds every finding", o.baseline)
	}
	return settings, failOn, err
}

// load reads the cluster, or else the paths.
func (o *options) load(cmd *cobra.Command, paths []string) (*source.Input, error) {
	switch in, err := o.audit.Load(paths, o.streams); {
	case in != nil || err != nil:
		return in, err
	case len(paths) == 0:
		return nil, input.NoPath(cmd)
	}
	return o.input.Load(cmd.Context(), paths, o.streams), nil
}

func (o *options) run(cmd *cobra.Command, paths []string) error {
	settings, failOn, err := o.parse()
	if err := errors.Join(err, outfile.Baseline.Check(o.writeBaseline)); err != nil {
		return err
	}
	if o.fix && slices.Contains(paths, "-") {
		return text.Hint(errors.New("--fix cannot edit standard input"), "name the files")
	}
	o.input.Variants, o.input.SkipOther = true, o.allowEmpty
	in, err := o.load(cmd, paths)
	if err != nil {
		return err
	}
	if o.fix && o.fixFiles(in, settings) {
		in = o.input.Load(cmd.Context(), paths, o.streams)
	}
	settings.Scope, settings.Environments, settings.Coverage = in.Scope, in.Environments, in.Coverage
	settings.AcceptUnjudged = o.writeBaseline != ""
	report := lint.Run(in.Set, settings)
	unjudged := text.Join(report.Errors)
	if len(in.Errors) == 0 && !o.allowEmpty {
		unjudged = input.Fault(in.Set)
	}
	if slices.ContainsFunc(in.Unjudged, func(u source.Unjudged) bool { return !u.Local }) && unjudged != nil {
		unjudged = errors.Join(unjudged, text.Hint(errors.New(subject.DescribeCoverage(in.Coverage)),
			"to go on without the rest, leave it out with --exclude, or record it with --write-baseline"))
	}
	if err := errors.Join(o.print(in, report, unjudged == nil), unjudged); err != nil {
		return err
	}
	o.printNotes(report)
	if o.writeBaseline != "" {
		return o.saveBaseline(report)
	}
	if report.Reaches(failOn) {
		return cli.ErrFailed
	}
	return nil
}

func (o *options) saveBaseline(report *lint.Report) error {
	data, count, err := report.EncodeBaseline(o.writeBaseline)
	if err == nil {
		finishFirst(func() { err = outfile.Baseline.Write(o.writeBaseline, data) })
	}
	if err == nil {
		written := text.Count(count, "finding")
		if n := len(report.Accepted); n > 0 {
			written += fmt.Sprintf(", and %d not judged,", n)
		}
		o.streams.Note("wrote %s to %s", written, o.writeBaseline)
	}
	return err
}

// finishFirst ignores Ctrl-C during a short write, which would leave a temporary file behind.
func finishFirst(write func()) {
	_, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	write()
}

// fixFiles reports whether it changed a file.
func (o *options) fixFiles(in *source.Input, settings lint.Options) bool {
	plain := slices.DeleteFunc(slices.Clone(in.Workloads), in.Generated)
	if len(plain) < len(in.Workloads) {
		o.streams.Note("--fix does not edit charts and kustomizations")
	}
	var edits []lint.Edit
	finishFirst(func() { edits = lint.FixFiles(plain, settings) })
	findings.Text{Out: o.streams.Err, Paint: output.Palette(o.streams.Err)}.WriteEdits(edits)
	if len(edits) == 0 {
		o.streams.Note("--fix found nothing that it can fix")
	}
	return len(edits) > 0
}

func (o *options) print(in *source.Input, report *lint.Report, judged bool) error {
	out := bufio.NewWriter(o.streams.Out)
	var err error
	switch *o.format {
	case cli.JSON:
		err = findings.WriteJSON(out, report)
	case formatSARIF:
		err = findings.WriteSARIF(out, report, cli.Version(), judged)
	case formatGitHub:
		findings.WriteGitHub(out, report)
	default:
		findings.Text{Out: out, Paint: output.Palette(o.streams.Out), Excerpt: in.Excerpt, Verbose: o.notes}.Write(report)
	}
	return errors.Join(err, out.Flush())
}

func (o *options) printNotes(report *lint.Report) {
	for _, e := range report.Expired {
		o.streams.Warn(fmt.Sprintf("%s: the exception expired on %s, so its findings count again", e.Position, e.Expires.Format(time.DateOnly)),
			"fix them, or set a later date")
	}
	if report.Stale > 0 {
		o.streams.Note("%s lists %s that no longer occurred; remove such entries with --write-baseline", o.baseline, text.Count(report.Stale, "finding"))
	}
}
