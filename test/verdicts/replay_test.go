//go:build unix

// Package verdicts_test holds the judges to what a real cluster did. Each YAML file in
// testdata is an app that ran on Kubernetes 1.34, and its first line has what happened
// there. The file beside it has the records of the same app on a real Docker engine.
package verdicts_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

type app struct {
	file      string
	manifests []byte
	Args      []string
	// Cluster is a list of rollouts, each with its requests by outcome, or else a trials.
	Cluster json.RawMessage
}

// trials are what the cluster did to a pod in each situation that was tried.
type trials struct {
	Alone, Frozen, Down, Hung, Cold *struct {
		Restarts                  int
		ReadyAtEnd, TurnedUnready bool
		// Timeouts counts the attempts that the kubelet reported as timed out.
		Timeouts *int
	}
	Deleted *struct{ ExitCode int }
}

// A recording is what the scenarios saw of an app.
type recording struct {
	Env     drill.Environment
	Records *record.Set
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func apps(t *testing.T) (all []app) {
	const documented = 34 // in docs/test.md and the README
	for _, file := range must(filepath.Glob("testdata/*.yaml")) {
		a := app{file: strings.TrimSuffix(file, ".yaml"), manifests: must(os.ReadFile(file))}
		line, _, _ := bytes.Cut(a.manifests[1:], []byte("\n"))
		if err := json.Unmarshal(line, &a); err != nil {
			t.Fatal(file, err)
		}
		all = append(all, a)
	}
	if len(all) != documented {
		t.Fatalf("found %d apps, want %d", len(all), documented)
	}
	return all
}

func (a app) options(t *testing.T) (o drill.Options) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	drills, request := flags.StringSlice("drills", nil, ""), flags.String("request", "", "")
	// On the cluster, each request had a connection of its own unless the flag is there.
	o.Traffic.KeepAlive = flags.Bool("keep-alive", false, "")
	if err := flags.Parse(a.Args); err != nil {
		t.Fatal(err)
	}
	for _, name := range *drills {
		o.Drills = append(o.Drills, drill.Name(name))
	}
	if *request != "" {
		o.Traffic.Requests = []traffic.Request{must(traffic.ParseRequest(*request))}
	}
	o.Diagnose = true
	return o
}

// harm returns whether the cluster harmed the app, for each drill that it has evidence about.
func (a app) harm(t *testing.T) map[drill.Name]bool {
	harm := map[drill.Name]bool{}
	var rollouts []map[string]int
	if json.Unmarshal(a.Cluster, &rollouts) == nil {
		for _, requests := range rollouts {
			harm[drill.Rollout] = harm[drill.Rollout] || len(requests) > 1 || requests["ok"] == 0
		}
		return harm
	}
	var c trials
	if err := json.Unmarshal(a.Cluster, &c); err != nil {
		t.Fatal(err)
	}
	if c.Alone != nil {
		harm[drill.Start] = c.Alone.Restarts > 0 || c.Alone.TurnedUnready || !c.Alone.ReadyAtEnd
		if c.Alone.Timeouts != nil {
			harm[drill.Latency] = *c.Alone.Timeouts > 0
		}
	}
	if c.Frozen != nil {
		harm[drill.Hang] = c.Frozen.Restarts == 0
	}
	if c.Down != nil {
		harm[drill.Outage] = c.Down.Restarts+c.Hung.Restarts > 0 || !c.Down.ReadyAtEnd || !c.Hung.ReadyAtEnd ||
			!c.Cold.ReadyAtEnd
	}
	if c.Deleted != nil {
		harm[drill.Shutdown] = c.Deleted.ExitCode == 128+9
	}
	return harm
}

func TestAgreesWithACluster(t *testing.T) {
	compared := map[drill.Name]map[drill.Outcome]int{}
	for _, a := range apps(t) {
		var r recording
		unzipped := must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(a.file + ".json.gz")))))
		if err := json.NewDecoder(unzipped).Decode(&r); err != nil {
			t.Fatal(a.file, err)
		}
		set := manifest.Parse(a.file, a.manifests)
		spec := &podspec.Spec{Pod: set.Workloads[0].Pod, Workload: set.Workloads[0], Set: set}
		harm := a.harm(t)
		for _, result := range runner.Judge(drill.NewSubject(spec, a.options(t), r.Env), r.Records) {
			harmed, known := harm[result.Drill]
			want := map[bool]drill.Outcome{true: drill.Fail, false: drill.Pass}[harmed]
			switch {
			case !known && harm[drill.Start]: // an app that is unwell by itself may fail any drill
			case !known && result.Outcome != drill.Fail:
			case result.Outcome != want:
				t.Errorf("%s: %s is %q (%s), want %s: %s", a.file, result.Drill, result.Outcome, result.Reason, want,
					result.Message)
			case compared[result.Drill] == nil:
				compared[result.Drill] = map[drill.Outcome]int{want: 1}
			default:
				compared[result.Drill][want]++
			}
		}
	}
	t.Log(compared)
	for _, name := range runner.Names() {
		if name != drill.Drain && (compared[name][drill.Pass] == 0 || compared[name][drill.Fail] == 0) { // an engine has no drain
			t.Errorf("the apps do not show both a pass and a failure of %s: %v", name, compared[name])
		}
	}
}
