package main

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sonde/sonde/internal/puppet"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sondelet": main, "puppet": puppet.Main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			for _, name := range []string{"H2C", "GRPCS", "RELAY"} {
				port, err := puppet.FreePort()
				if err != nil {
					return err
				}
				env.Setenv(name, strconv.Itoa(port))
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// terminate sends SIGTERM to the newest background command.
			"terminate": func(ts *testscript.TestScript, _ bool, _ []string) {
				cmds := ts.BackgroundCmds()
				ts.Check(cmds[len(cmds)-1].Process.Signal(syscall.SIGTERM))
			},
		},
	})
}

// Imports decide sondelet's size and the time that each health check takes to start.
func TestImports(t *testing.T) {
	const module = "github.com/sonde/sonde/"
	out, err := exec.Command("go", "list", "-deps", module+"cmd/sondelet", module+"probe", module+"health").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("%v: %s", err, exit.Stderr)
	}
	if !strings.Contains(string(out), "net/http\n") {
		t.Fatalf("go list gave %q, %v", out, err)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		for _, heavy := range []string{"k8s.io/", "github.com/prometheus/", "go.yaml.in/", "charm.land/", "github.com/moby/"} {
			if strings.Contains(pkg, heavy) {
				t.Errorf("sondelet, probe or health imports %s", pkg)
			}
		}
	}
}
