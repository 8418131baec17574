//go:build unix

// Package test is the test command.
package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

type options struct {
	drill.Options
	// named holds the drills that the user asked for by name.
	named       []string
	build       string
	fixing      bool
	junit, html string
	format      *cli.Format
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "test FILE… [-- CMD…]",
		Short: "Rehearse slow starts, hangs, outages and shutdown, and prove a fix",
		Long: `Test runs your app through drills. Each measures the app, and then applies the
kubelet's arithmetic at its worst phase, so long budgets are judged in seconds.

  start      cold starts must fit the start budget
  latency    probes must answer within half of their timeout, idle and under --load
  hang       liveness must notice a frozen app
  outage     losing a dependency must not restart the app, and readiness must return
  shutdown   the app must exit without SIGKILL

` + podflags.Help + `

The load and outage commands run in /bin/sh, and find the pod in SONDE_POD_IP,
SONDE_POD_PORT and SONDE_POD_ADDR.

It exits 1 if a drill failed, and otherwise 2 if one could not be judged, or was
named in --drills and skipped.`,
		Example: `  sonde test deploy.yaml
  sonde test deploy.yaml --fix --build 'go build -o server .' -- ./server
  sonde test deploy.yaml --load 'hey -z 10s http://$SONDE_POD_ADDR/'
  sonde test deploy.yaml --outage-begin 'docker pause db' --outage-end 'docker unpause db'
  helm template . | sonde test --fix - > patch.yaml`,
	}
	flags := podflags.AddFlags(cmd)
	o.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.check(cmd, args); err != nil {
			return err
		}
		planned, err := flags.Plan(cmd, args, streams)
		if err != nil {
			return err
		}
		stop, _, release := podflags.Interruptible(cmd.Context())
		defer release()
		return (&run{options: o, streams: streams, plan: planned, progress: newProgress(streams.Err)}).run(stop)
	}
	return cmd
}

// limits are the flags that bound the drills.
func (o *options) limits() []limit {
	return []limit{
		{&o.StartLimit, "start-limit", 0, "give up on a start after this long (default: one and a half start budgets, and at least 1m)"},
		{&o.LoadFor, "load-for", 10 * time.Second, "end the load after this long"},
		{&o.HangFor, "hang-for", 10 * time.Second, "give liveness this long to notice a frozen app"},
		{&o.OutageFor, "outage-for", 10 * time.Second, "keep the dependency away for this long"},
		{&o.RecoverLimit, "recover-limit", 30 * time.Second, "give readiness this long to return after the outage"},
		{&o.ShutdownLimit, "shutdown-limit", 2 * time.Minute, "give up on a shutdown after this long"},
	}
}

type limit struct {
	value  *time.Duration
	name   string
	preset time.Duration
	usage  string
}

func (o *options) addFlags(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringSliceVar(&o.named, "drills", nil, "run only these drills, by `NAME`: "+strings.Join(drillNames(), ", "))
	set.IntVar(&o.Starts, "starts", 3, "the number of cold starts")
	set.StringVar(&o.build, "build", "", "run this shell `command` first, outside the clock")
	set.StringVar(&o.Load, "load", "", "run this shell `command` while the probes are timed")
	set.StringVar(&o.OutageBegin, "outage-begin", "", "the shell `command` that takes a dependency away")
	set.StringVar(&o.OutageEnd, "outage-end", "", "the shell `command` that brings it back")
	set.BoolVar(&o.fixing, "fix", false, "apply the suggestions to the file, or print a patch, and run the failed drills again")
	set.StringVar(&o.junit, "junit", "", "also write a JUnit report to this `file`")
	set.StringVar(&o.html, "html", "", "also write a page with timelines to this `file`")
	for _, l := range o.limits() {
		set.DurationVar(l.value, l.name, l.preset, l.usage)
	}
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("drills", cobra.FixedCompletions(drillNames(), cobra.ShellCompDirectiveNoFileComp))
	cli.AddDiagnoseFlag(cmd)
	o.format = cli.FormatFlag(cmd)
}

func drillNames() (names []string) {
	for _, name := range drill.Names() {
		names = append(names, string(name))
	}
	return names
}

// check completes the options, and refuses what would go wrong only after minutes of drills.
func (o *options) check(cmd *cobra.Command, args []string) error {
	files, command := cli.SplitAtDash(cmd, args)
	o.Compiles = compiles(command)
	errs := []error{o.chooseDrills(cmd), checkReport("--junit", o.junit, files), checkReport("--html", o.html, files)}
	if o.Starts < 1 {
		errs = append(errs, text.Hint(fmt.Errorf("--starts %d is not positive", o.Starts), "to leave the drill out, name the others in --drills"))
	}
	for _, l := range o.limits() {
		if cmd.Flags().Changed(l.name) && *l.value <= 0 {
			errs = append(errs, text.Hint(fmt.Errorf("--%s %v is not positive", l.name, *l.value), "give a time such as 30s"))
		}
	}
	if (o.OutageBegin == "") != (o.OutageEnd == "") {
		errs = append(errs, text.Hint(errors.New("--outage-begin and --outage-end go together"), "one takes the dependency away, and the other brings it back"))
	}
	if o.junit != "" && filepath.Clean(o.junit) == filepath.Clean(o.html) {
		errs = append(errs, text.Hint(errors.New("--junit and --html name the same file"), "give each its own"))
	}
	var err error
	o.Diagnose, err = cli.DiagnoseEnabled(cmd)
	return errors.Join(append(errs, err)...)
}

func (o *options) chooseDrills(cmd *cobra.Command) error {
	hint := "the drills are " + text.List(drillNames())
	if !cmd.Flags().Changed("drills") {
		o.Drills = drill.Names()
	} else if len(o.named) == 0 {
		return text.Hint(errors.New("--drills names none"), "%s", hint)
	}
	for _, name := range o.named {
		if name = strings.TrimSpace(name); !slices.Contains(drillNames(), name) {
			return text.Hint(fmt.Errorf("no drill is named %q", name), "%s", hint)
		}
		o.Drills = append(o.Drills, drill.Name(name))
	}
	return nil
}

func checkReport(flag, file string, manifests []string) error {
	if file == "" {
		return nil
	}
	const hint = "name a file of its own, in a folder that exists"
	if folder, err := os.Stat(filepath.Dir(file)); err != nil || !folder.IsDir() {
		return text.Hint(fmt.Errorf("%s %s: there is no folder %s", flag, file, filepath.Dir(file)), hint)
	}
	existing, _ := os.Stat(file) // nil if it is new, as is usual
	switch {
	case file == "-" || (existing != nil && existing.IsDir()):
		return text.Hint(fmt.Errorf("%s %s is not a file", flag, file), hint)
	case slices.ContainsFunc(manifests, func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && os.SameFile(info, existing)
	}):
		return text.Hint(fmt.Errorf("%s %s would overwrite the manifest", flag, file), hint)
	}
	return nil
}

// compiles reports whether the command builds the app before it starts it.
func compiles(command []string) bool {
	if len(command) < 2 {
		return false
	}
	switch filepath.Base(command[0]) {
	case "go", "cargo", "dotnet", "swift":
		return command[1] == "run"
	case "mvn", "mvnw", "gradle", "gradlew", "sbt":
		return true
	}
	return false
}
