//go:build unix

package test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/cli/project"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/output/outfile"
	"github.com/sonde/sonde/internal/text"
)

// maxClients keeps the traffic modest. --load is for more.
const maxClients = 256

const formatGitHub cli.Format = "github"

type flags struct {
	drill.Options
	pod     *podflags.Flags
	cluster clusterFlags

	drills, requests, headers, faults []string
	keepAlive                         bool
	build                             string
	fixing                            bool
	fixIn                             string
	junit, html                       string
	format                            *cli.Format
}

type durationFlag struct {
	value  *time.Duration
	name   string
	preset time.Duration
	usage  string
}

func (f *flags) durations() []durationFlag {
	return []durationFlag{
		{&f.StartLimit, "start-limit", 0, "give up on a start after this long (default: one and a half start budgets, and at least 1m)"},
		{&f.Watch, "watch", drill.DefaultWatch, "watch the pod for at least this long after it is Ready"},
		{&f.LoadFor, "load-for", 0, "end the load after this long (default: when each drill ends)"},
		{&f.HangFor, "hang-for", 0, "give liveness this long to notice a frozen app (default: 45s, or longer for a heartbeat)"},
		{&f.OutageFor, "outage-for", 0, "keep a dependency away for this long (default: 45s, or longer for a heartbeat)"},
		{&f.RecoverLimit, "recover-limit", drill.DefaultRecoverLimit, "give the app this long to recover after an outage"},
		{&f.ShutdownLimit, "shutdown-limit", drill.DefaultShutdownLimit, "give up on a shutdown after this long"},
	}
}

func addFlags(cmd *cobra.Command) *flags {
	f := &flags{pod: podflags.AddFlags(cmd)}
	f.pod.TestEach()
	f.cluster.add(cmd)
	set := cmd.Flags()
	set.Lookup("all").Usage = "also test the dependencies that have no probes or come from a subchart"
	set.StringSliceVar(&f.drills, "drills", nil, "run only these drills, by `NAME`: "+strings.Join(drillNames(), ", "))
	set.IntVar(&f.Starts, "starts", 0, "the number of timed cold starts (default: 3, or 1 if an exec probe waits over 20s)")
	set.IntVar(&f.Jobs, "jobs", 0, fmt.Sprintf("run up to this many pods side by side, from images "+
		"(default: %d of each workload, as memory allows; 1 with --load)", drill.DefaultJobs))
	set.StringArrayVar(&f.requests, "request", nil, "what clients send in place of the requests that Sonde finds, as `'METHOD PATH'` or a mapping, or none for no traffic (repeatable)")
	set.StringArrayVar(&f.headers, "header", nil, "a header for every request, as `'NAME: VALUE'`; $(NAME) is a variable of the container (repeatable)")
	set.IntVar(&f.Traffic.Clients, "clients", traffic.DefaultClients, "the number of clients on each port")
	set.BoolVar(&f.keepAlive, "keep-alive", false, "let all clients reuse their connections, or with =false none (default: half of them)")
	f.EndpointLag = set.Duration("endpoint-lag", drill.DefaultEndpointLag, "how long new requests still reach a pod after its deletion")
	set.StringArrayVar(&f.faults, "fault", nil, "the outage to try, as `NAME=down|hang|slow:2s` (repeatable)")
	set.StringVar(&f.build, "build", "", "run this shell `command` first, outside the clock")
	set.StringVar(&f.Load, "load", "", "run this shell `command` in each drill, once the pod is Ready")
	set.StringVar(&f.OutageBegin, "outage-begin", "", "the shell `command` that takes a dependency away")
	set.StringVar(&f.OutageEnd, "outage-end", "", "the shell `command` that brings it back")
	set.BoolVar(&f.fixing, "fix", false, "write the suggestions to the file, or print a patch, and run the failed drills again")
	set.StringVar(&f.fixIn, "fix-in", "",
		"as --fix, but write to this values `file`, or this file or folder of a kustomization")
	set.StringVar(&f.junit, "junit", "", "also write a JUnit report to this `file`")
	set.StringVar(&f.html, "html", "", "also write a page with timelines to this `file`")
	for _, d := range f.durations() {
		set.DurationVar(d.value, d.name, d.preset, d.usage)
	}
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("drills", cobra.FixedCompletions(drillNames(), cobra.ShellCompDirectiveNoFileComp))
	cli.AddDiagnoseFlag(cmd)
	project.AddFlag(cmd)
	f.format = cli.FormatFlag(cmd, formatGitHub)
	return f
}

func drillNames() (names []string) {
	for _, name := range runner.Names() {
		names = append(names, string(name))
	}
	return names
}

// check completes the options, and refuses what would go wrong only after minutes of drills.
func (f *flags) check(cmd *cobra.Command, args []string) error {
	_, command := cli.SplitAtDash(cmd, args)
	f.Compiles, f.fixing = compiles(command), f.fixing || f.fixIn != ""
	if cmd.Flags().Changed("keep-alive") {
		f.Traffic.KeepAlive = &f.keepAlive
	}
	errs := []error{
		f.parseDrills(cmd), f.parseRequests(), f.parseFaults(), f.checkNumbers(cmd), f.cluster.check(cmd),
		outfile.JUnit.Check(f.junit), outfile.HTML.Check(f.html),
	}
	if (f.OutageBegin == "") != (f.OutageEnd == "") {
		errs = append(errs, text.Hint(errors.New("--outage-begin and --outage-end go together"), "one takes the dependency away, and the other brings it back"))
	}
	if f.junit != "" && filepath.Clean(f.junit) == filepath.Clean(f.html) {
		errs = append(errs, text.Hint(errors.New("--junit and --html name the same file"), "give each its own"))
	}
	var err error
	f.Diagnose, err = cli.DiagnoseEnabled(cmd)
	return errors.Join(append(errs, err)...)
}

func (f *flags) checkNumbers(cmd *cobra.Command) error {
	var errs []error
	refuse := func(bad bool, hint, format string, args ...any) {
		if bad {
			errs = append(errs, text.Hint(fmt.Errorf(format, args...), "%s", hint))
		}
	}
	refuse(f.Starts < 1 && cmd.Flags().Changed("starts"), "to leave the drill out, name the others in --drills", "--starts %d is not positive", f.Starts)
	refuse(f.Jobs < 1 && cmd.Flags().Changed("jobs"), "--jobs 1 runs one pod at a time", "--jobs %d is not positive", f.Jobs)
	refuse(f.Traffic.Clients < 1, "--request none turns traffic off", "--clients %d is not positive", f.Traffic.Clients)
	refuse(f.Traffic.Clients > maxClients, "for heavy traffic, give a load generator with --load", "--clients %d is past the limit of %d", f.Traffic.Clients, maxClients)
	refuse(*f.EndpointLag < 0, "give a time such as 2s", "--endpoint-lag %v is negative", *f.EndpointLag)
	for _, d := range f.durations() {
		refuse(cmd.Flags().Changed(d.name) && *d.value <= 0, "give a time such as 30s", "--%s %v is not positive", d.name, *d.value)
	}
	return errors.Join(errs...)
}

func (f *flags) parseDrills(cmd *cobra.Command) error {
	hint := "the drills are " + text.List(drillNames())
	if cmd.Flags().Changed("drills") && len(f.drills) == 0 {
		return text.Hint(errors.New("--drills names none"), "%s", hint)
	}
	for _, name := range f.drills {
		if name = strings.TrimSpace(name); !slices.Contains(drillNames(), name) {
			return text.Hint(fmt.Errorf("no drill is named %q", name), "%s", hint)
		}
		f.Drills = append(f.Drills, drill.Name(name))
	}
	return nil
}

func (f *flags) parseRequests() error {
	for i, value := range f.requests {
		if value == "none" {
			f.Traffic.None = true
			continue
		}
		request, err := traffic.ParseRequest(value)
		if err != nil { // the value is not shown, since its query may hold a token
			return text.Hint(fmt.Errorf("--request number %d: %w", i+1, err), "for example: --request 'POST /orders'")
		}
		f.Traffic.Requests = append(f.Traffic.Requests, request)
	}
	f.Traffic.Headers = map[string]string{}
	for i, line := range f.headers {
		name, value, err := traffic.ParseHeader(line)
		if err != nil {
			return text.Hint(fmt.Errorf("--header number %d: %w", i+1, err), "for example: --header 'Authorization: Bearer $(API_TOKEN)'")
		}
		f.Traffic.Headers[http.CanonicalHeaderKey(name)] = value
	}
	if f.Traffic.None && len(f.Traffic.Requests) > 0 {
		return text.Hint(errors.New("--request none goes with no other --request"), "leave out one or the other")
	}
	return nil
}

func (f *flags) parseFaults() error {
	const hint = "write NAME=down, NAME=hang or NAME=slow:2s, with the name of a dependency"
	for _, value := range f.faults {
		name, kind, _ := strings.Cut(value, "=")
		fault := drill.Fault{Dependency: name}
		switch delay, slow := strings.CutPrefix(kind, "slow:"); {
		case kind == "down":
			fault.Fault.Kind = node.FaultDown
		case kind == "hang":
			fault.Fault.Kind = node.FaultHang
		case slow:
			if d, err := time.ParseDuration(delay); err == nil && d > 0 {
				fault.Fault.Kind, fault.Fault.Delay = node.FaultSlow, d
			}
		}
		if name == "" || fault.Fault == (node.Fault{}) {
			return text.Hint(fmt.Errorf("--fault %q is not a fault", value), hint)
		}
		f.Faults = append(f.Faults, fault)
	}
	return nil
}

// idleFlags returns a note for each flag that was given and has no effect.
func (f *flags) idleFlags(cmd *cobra.Command, hasTraffic, sideBySide bool) (notes []string) {
	idle := func(is bool, why string, names ...string) {
		for _, name := range names {
			if is && cmd.Flags().Changed(name) {
				notes = append(notes, fmt.Sprintf("--%s has no effect: %s", name, why))
			}
		}
	}
	idle(!hasTraffic, "there is no traffic", "clients", "keep-alive", "header", "endpoint-lag")
	idle(!hasTraffic && !f.Traffic.None, "the pod declares and probes no port", "request")
	idle(!sideBySide && f.Jobs > 1, "pods share one address here, so they run one at a time", "jobs")
	idle(f.Load == "", "there is no --load", "load-for")
	idle(!f.Selects(drill.Start), "the start drill does not run", "starts")
	idle(!f.Selects(drill.Hang), "the hang drill does not run", "hang-for")
	idle(!f.Selects(drill.Outage), "the outage drill does not run", "fault", "outage-for", "recover-limit", "outage-begin")
	idle(hasTraffic && !f.Selects(drill.Rollout), "the rollout drill does not run", "endpoint-lag")
	idle(!f.Selects(drill.Rollout), "the rollout drill does not run", "upgrade-from")
	idle(f.cluster.Context != "", "in a cluster, each replica is one start", "starts")
	return notes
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
