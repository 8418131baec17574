package main

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sonde/sonde/internal/puppet"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sondelet": main, "grpc_health_probe": main, "puppet": puppet.Main})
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
			// exits runs a command, and checks its exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want exit code %s", err, args[0])
				}
			},
			// terminate sends SIGTERM to the newest background command.
			"terminate": func(ts *testscript.TestScript, _ bool, _ []string) {
				cmds := ts.BackgroundCmds()
				ts.Check(cmds[len(cmds)-1].Process.Signal(syscall.SIGTERM))
			},
		},
	})
}

// Imports decide sondelet's size, and the time that each health check takes to start.
// Before you add a module, measure it with go run ./bench check.
func TestImports(t *testing.T) {
	const module = "github.com/sonde/sonde"
	allowed := []string{
		module, "github.com/inconshreveable/mousetrap", "github.com/rivo/uniseg", "github.com/spf13/cobra", "github.com/spf13/pflag",
		"golang.org/x/net", "golang.org/x/sys", "golang.org/x/term", "golang.org/x/text",
		"google.golang.org/genproto/googleapis/rpc", "google.golang.org/grpc", "google.golang.org/protobuf",
	}
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}} {{$.ImportPath}}{{end}}", module+"/cmd/sondelet", module+"/probe", module+"/health").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("%v: %s", err, exit.Stderr)
	}
	if !strings.Contains(string(out), "google.golang.org/grpc\n") {
		t.Fatalf("go list gave %q, %v", out, err)
	}
	for line := range strings.Lines(string(out)) {
		if from, pkg, _ := strings.Cut(strings.TrimSpace(line), " "); !slices.Contains(allowed, from) {
			t.Errorf("sondelet, probe or health imports %s", pkg)
		}
	}
}

// A package-level regular expression or table is built again for every health check.
func TestOwnPackagesInitialiseLittle(t *testing.T) {
	const maxAllocations = 15
	cmd := exec.Command("sondelet", "--version")
	cmd.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	out, err := cmd.CombinedOutput()
	inits := regexp.MustCompile(`(?m)^init github.com/sonde/sonde/(\S+) .* (\d+) allocs$`).FindAllStringSubmatch(string(out), -1)
	if err != nil || len(inits) == 0 {
		t.Fatalf("%v: %s", err, out)
	}
	for _, found := range inits {
		// Only the test binary has the puppet.
		if allocations, _ := strconv.Atoi(found[2]); allocations > maxAllocations && found[1] != "internal/puppet" {
			t.Errorf("%s allocates %d times at start; build such values on first use, with sync.OnceValue", found[1], allocations)
		}
	}
}
