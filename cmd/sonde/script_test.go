package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sonde/sonde/internal/puppet"
)

func TestMain(m *testing.M) {
	// The scripts mostly wait, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.NumCPU(), 4))); err != nil {
		panic(err)
	}
	testscript.Main(m, map[string]func(){"sonde": main, "kubectl-sonde": main, "puppet": puppet.Main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// The race detector otherwise waits a second at each exit.
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			root, err := filepath.Abs("../..")
			env.Setenv("REPOSITORY", root)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":      exits,
			"port":       port,
			"expand":     expand,
			"eventually": eventually,
		},
	})
}

// exits CODE PROGRAM ARGS… is exec with an exact exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("exit %d, want %d", got, want)
	}
}

// port NAME… sets each variable to a port that nothing listens on.
func port(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		port, err := puppet.FreePort()
		ts.Check(err)
		ts.Setenv(name, strconv.Itoa(port))
	}
}

var variable = regexp.MustCompile(`\$\{[A-Z0-9_]+\}`)

// expand FILE… replaces each ${NAME} in the files with that variable.
func expand(ts *testscript.TestScript, _ bool, files []string) {
	for _, file := range files {
		expanded := variable.ReplaceAllStringFunc(ts.ReadFile(file), func(ref string) string {
			return ts.Getenv(ref[2 : len(ref)-1])
		})
		ts.Check(os.WriteFile(ts.MkAbs(file), []byte(expanded), 0o600))
	}
}

// eventually URL PATTERN requests the URL until its status and body match.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[1])
	var got string
	for giveUp := time.Now().Add(time.Minute); !pattern.MatchString(got); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(giveUp) {
			ts.Fatalf("the last reply was %q", got)
		}
		resp, err := http.Get(args[0])
		ts.Check(err)
		body, err := io.ReadAll(resp.Body)
		ts.Check(errors.Join(err, resp.Body.Close()))
		got = fmt.Sprintf("%d\n%s", resp.StatusCode, body)
	}
}
