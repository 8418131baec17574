//go:build unix

package drill_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
)

// Each file in testdata/cluster is an app that was run on a real cluster: left
// alone, frozen, without its database, or rolled over under load. Line 1 has what
// the cluster did, and the drills of which one must therefore fail.
func TestAgreesWithACluster(t *testing.T) {
	const documented = 28 // in docs/test.md and the README
	files, err := filepath.Glob("testdata/cluster/*.yaml")
	if err != nil || len(files) != documented {
		t.Fatalf("found %d recordings, want %d: %v", len(files), documented, err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		var recorded struct{ Args, Fails []string }
		line, _, _ := bytes.Cut(data[1:], []byte("\n"))
		if err := json.Unmarshal(line, &recorded); err != nil {
			t.Fatal(err)
		}
		for place, traits := range places {
			t.Run(filepath.Base(file)+"/"+place, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					n := &fakeNode{traits: traits}
					if bytes.Contains(data, []byte("name: db")) {
						n.dependencies = []string{"db"}
					}
					results := runDrills(t.Context(), t, specOf(t, string(data)), n, optionsOf(t, recorded.Args))
					var failed []string
					for _, r := range results {
						if r.Outcome == drill.Fail {
							failed = append(failed, string(r.Drill))
						}
					}
					wanted := func(name string) bool { return slices.Contains(recorded.Fails, name) }
					falseAlarm := slices.ContainsFunc(failed, func(name string) bool { return !wanted(name) })
					falsePass := len(recorded.Fails) > 0 && !slices.ContainsFunc(failed, wanted)
					if falseAlarm || falsePass || (len(failed) == 0 && strings.Contains(outcomes(results), "blocked")) {
						t.Errorf("want one of %v to fail, and no other:\n%s", recorded.Fails, allText(results))
					}
				})
			})
		}
	}
}

func optionsOf(t *testing.T, args []string) (o drill.Options) {
	for i, arg := range args {
		switch arg {
		case "--drills":
			for name := range strings.SplitSeq(args[i+1], ",") {
				o.Drills = append(o.Drills, drill.Name(name))
			}
		case "--request":
			o.Traffic = requests(t, args[i+1])
		case "--keep-alive":
			o.Traffic.KeepAlive = true
		}
	}
	return o
}

func requests(t *testing.T, line string) traffic.Options {
	request, err := traffic.ParseRequest(line)
	if err != nil {
		t.Fatal(err)
	}
	return traffic.Options{Requests: []traffic.Request{request}}
}
