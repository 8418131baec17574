// Package release_test checks the files that GitHub and pre-commit read, which no other test runs.
package release_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

type job struct {
	Steps []struct {
		Uses string
		With struct {
			GoVersion   string `json:"go-version"`
			CheckLatest bool   `json:"check-latest"`
		}
	}
}

// Given go.mod, setup-go installs exactly the patch release that it names, without later security fixes.
func TestWorkflowsBuildWithTheNewestPatchRelease(t *testing.T) {
	const firstWithoutNode20 = 6
	minor := string(regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindSubmatch(read(t, "go.mod"))[1])
	for _, name := range []string{"action.yml", ".github/workflows/ci.yml", ".github/workflows/release.yml"} {
		var file struct {
			Runs job
			Jobs map[string]job
		}
		if err := yaml.Unmarshal(read(t, name), &file); err != nil {
			t.Fatal(name, err)
		}
		steps := file.Runs.Steps
		for _, job := range file.Jobs {
			steps = append(steps, job.Steps...)
		}
		found := false
		for _, step := range steps {
			version, ok := strings.CutPrefix(step.Uses, "actions/setup-go@v")
			if major, _ := strconv.Atoi(version); ok && (major < firstWithoutNode20 || step.With.GoVersion != minor || !step.With.CheckLatest) {
				t.Errorf("%s has %+v; want setup-go v%d or later, go-version %s, and check-latest", name, step, firstWithoutNode20, minor)
			}
			found = found || ok
		}
		if !found {
			t.Errorf("%s does not install Go", name)
		}
	}
}

func TestThePreCommitHookLeavesOutWhatMustBeRendered(t *testing.T) {
	var hooks []struct{ Entry, Exclude string }
	if err := yaml.Unmarshal(read(t, ".pre-commit-hooks.yaml"), &hooks); err != nil || len(hooks) != 1 {
		t.Fatal(hooks, err)
	}
	if !strings.Contains(hooks[0].Entry, "--allow-empty") {
		t.Error("the hook would fail on a commit with no Kubernetes object")
	}
	exclude := regexp.MustCompile(hooks[0].Exclude)
	for name, want := range map[string]bool{
		"templates/pod.yaml": true, "charts/web/templates/pod.yaml": true, "charts/web/Chart.yaml": true, "base/kustomization.yml": true,
		"pod.yaml": false, "my-templates/pod.yaml": false, "base/deployment.yaml": false,
	} {
		if exclude.MatchString(name) != want {
			t.Errorf("%s: excluded is %t", name, !want)
		}
	}
}
