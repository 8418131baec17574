//go:build e2e

package compat_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/puppet"
)

var release = flag.String("release", "", "write testdata/cli.txt from the sonde and sondelet in this `folder`")

const baseline = "testdata/cli.txt"

// TestCommandLine checks that no flag, lint rule or JSON key of the release has gone
// or changed its type. It reads them from what the programs print.
func TestCommandLine(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	output(t, exec.Command("go", "build", "-o", bin, "../../cmd/...", "../../internal/puppet/cmd/puppet"))
	if *release != "" {
		names := slices.Sorted(maps.Keys(describe(t, *release, bin)))
		if err := os.WriteFile(baseline, []byte(strings.Join(names, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := describe(t, bin, bin)
	var broken []string
	for line := range strings.Lines(readFile(t, baseline)) {
		if line = strings.TrimSpace(line); !got[line] {
			broken = append(broken, line)
		}
	}
	checkBreaks(t, broken, "flag", "json", "rule")
	checkStoredFiles(t, filepath.Join(bin, "sonde"))
}

// checkStoredFiles opens what the release wrote. The manifest has findings, so lint
// passes only if both the policy and the baseline still apply.
func checkStoredFiles(t *testing.T, sonde string) {
	run := func(args ...string) string {
		cmd := exec.Command(sonde, args...)
		cmd.Dir = "testdata/stored"
		return output(t, cmd)
	}
	if out := run("lint"); !strings.Contains(out, "by baseline") || !strings.Contains(out, "by exception") {
		t.Errorf("sonde.yaml or the baseline has no effect:\n%s", out)
	}
	if got, want := run("inject", "--undo", "injected.yaml"), readFile(t, "testdata/stored/web.yaml"); got != want {
		t.Errorf("undoing the injection gives:\n%s", got)
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

var helpFlag = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`)

// jsonRuns are the commands whose JSON is compared, by the name that they have in the
// baseline. Each runs in its own copy of testdata/input.
var jsonRuns = map[string]string{
	"lint":       "lint -o json faulty.yaml broken.yaml",
	"lint-rules": "lint -o json --list-rules",
	"lint-sarif": "lint -o sarif faulty.yaml broken.yaml",
	"explain":    "explain -o json sound.yaml faulty.yaml broken.yaml",
	"why":        "why -o json cluster.yaml",
	"check":      "check -o json http://127.0.0.1:SERVER/hops/1",
	"run":        "run -o json -v --local --until-ready --for 60s sound.yaml",
	"test":       "test -o json --local --starts 1 --outage-begin true --outage-end true --outage-for 3s sound.yaml",
	"test-fix":   "test -o json --local --starts 1 --drills start --fix slow.yaml",
	"test-crash": "test -o json --local --starts 1 --drills start crash.yaml",
}

// describe returns one line for each flag, rule and JSON key of the programs in a folder.
func describe(t *testing.T, folder, puppetFolder string) map[string]bool {
	var mu sync.Mutex
	names := map[string]bool{}
	add := func(words ...string) {
		mu.Lock()
		defer mu.Unlock()
		names[strings.Join(words, " ")] = true
	}
	for program, commands := range map[string][]string{
		"sonde":    {"", "check", "explain", "init", "inject", "lint", "relay", "run", "test", "why"},
		"sondelet": {"", "check", "relay"},
	} {
		for _, command := range commands {
			help := output(t, exec.Command(filepath.Join(folder, program), strings.Fields(command+" --help")...))
			for _, m := range helpFlag.FindAllStringSubmatch(help, -1) {
				add(strings.Fields(fmt.Sprintln("flag", program, command, m[2], m[1]))...)
				add(strings.Fields(fmt.Sprintln("flag", program, command, m[2]))...)
			}
		}
	}

	server := strconv.Itoa(puppet.Start(t, puppet.ServeHTTP))
	var wg sync.WaitGroup
	for name, args := range jsonRuns {
		cmd := exec.Command(filepath.Join(folder, "sonde"), strings.Fields(strings.ReplaceAll(args, "SERVER", server))...)
		cmd.Dir, cmd.Env = copyOfInput(t), append(os.Environ(), "PATH="+puppetFolder+":"+os.Getenv("PATH"))
		wg.Go(func() {
			var stderr bytes.Buffer
			cmd.Stderr = &stderr
			began := time.Now()
			out, err := cmd.Output() // some are meant to fail, so only missing keys fail the test
			t.Logf("sonde %s: %v after %v\n%s", args, err, time.Since(began).Round(time.Second), &stderr)
			for decoder := json.NewDecoder(bytes.NewReader(out)); ; {
				var value any
				if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
					return
				} else if err != nil {
					t.Errorf("sonde %s: %v", args, err)
					return
				}
				walk("", value, func(path string, leaf any) {
					add("json", name, path, fmt.Sprintf("%T", leaf))
					if name == "lint-rules" && strings.HasSuffix(path, ".rule") {
						add("rule", fmt.Sprint(leaf))
					}
				})
			}
		})
	}
	wg.Wait()
	return names
}

// walk visits each string, number and boolean.
func walk(path string, value any, visit func(path string, leaf any)) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, child := range value {
			walk(path+"."+key, child, visit)
		}
	case []any:
		for _, child := range value {
			index := "[]"
			if drill, ok := child.(map[string]any); ok && drill["measurements"] != nil {
				index = fmt.Sprintf("[%v]", drill["name"]) // each drill has its own measurements
			}
			walk(path+index, child, visit)
		}
	default:
		visit(path, value)
	}
}

// copyOfInput returns a folder with the input files, which use a free port in place of 8080.
func copyOfInput(t *testing.T) string {
	folder := t.TempDir()
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob("testdata/input/*") // the pattern is valid
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, filepath.Base(path)), bytes.ReplaceAll(data, []byte("8080"), []byte(strconv.Itoa(port))), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return folder
}
