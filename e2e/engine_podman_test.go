//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// podmanVariable names the podman program of a conda-forge environment.
const podmanVariable = "SONDE_E2E_PODMAN"

var sharedPodman = shared(func() (*engine, error) {
	e, err := newEngine(filepath.Join(scratch, "bin", "puppet"), podman)
	atExit(e.remove)
	return e, err
})

// onPodman is true below TestPodman, which runs the tests of Docker again.
func onPodman(t testing.TB) bool { return strings.HasPrefix(t.Name(), "TestPodman/") }

const podmanSettings = `[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
tmp_dir = "%[1]s/tmp"
conmon_path = ["%[2]s/bin/conmon"]
helper_binaries_dir = ["%[2]s/lib/podman", "/usr/lib/podman"]
[engine.runtimes]
runc = ["%[2]s/bin/runc"]
[containers]
default_ulimits = []
[network]
firewall_driver = "iptables"
network_config_dir = "%[1]s/networks"
`

// podman returns the command that serves Podman's API, with all its state in the engine's folder.
func podman(e *engine) (*exec.Cmd, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv(podmanVariable), "podman"))
	if err != nil {
		return nil, fmt.Errorf("%w; run .ci/install, and set %s", err, podmanVariable)
	}
	settings := filepath.Join(e.dir, ".config", "containers")
	cmd := exec.Command(program, "--root", e.dir+"/data", "--runroot", e.dir+"/run", "system", "service", "--time", "0", e.host())
	cmd.Env = append(cmd.Environ(), "HOME="+e.dir, "CONTAINERS_CONF="+settings+"/containers.conf")
	return cmd, errors.Join(os.MkdirAll(settings, 0o700),
		os.WriteFile(settings+"/containers.conf", fmt.Appendf(nil, podmanSettings, e.dir, filepath.Dir(filepath.Dir(program))), 0o600),
		os.WriteFile(settings+"/policy.json", []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`), 0o600))
}

func TestPodman(t *testing.T) {
	t.Run("runtime", func(t *testing.T) {
		useEngine(t)
		empty := theEngine(t).resources(t)
		tests := sandboxTests()
		for name, test := range imageTests {
			tests[name] = test
		}
		for name, s := range scenarios {
			tests[name] = s.test(places["docker-out"])
		}
		tests["services"] = func(t *testing.T) { testServices(t, theEngine(t)) }
		runTogether(t, tests)
		if left := theEngine(t).resources(t); left != empty {
			t.Errorf("left in the engine:\n%s", left)
		}
	})
}
