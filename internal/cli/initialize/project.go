//go:build unix

package initialize

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/config"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// searchDepth reaches deploy/app/overlays/prod.
const searchDepth = 4

// savedFlags say how the input is rendered, and become keys of the file. --set may hold a secret.
var savedFlags = []string{"values", "release", "kube-version"}

func isRendered(dir string) bool {
	return helm.IsChart(dir) || kustomize.FileIn(dir) != "" && !kustomize.IsComponent(dir)
}

// projectFolders returns the charts and kustomizations for which init writes sonde.yaml.
// It returns nil if the command line asks for probes.
func (r *run) projectFolders(args []string) (dirs []string) {
	flags := r.cmd.Flags()
	if r.cmd.ArgsLenAtDash() >= 0 || slices.ContainsFunc([]string{"image", "service", "name"}, flags.Changed) {
		return nil
	}
	if len(args) > 0 {
		if slices.ContainsFunc(args, func(path string) bool { return !isRendered(path) }) {
			return nil
		}
		return args
	}
	// A folder that cannot be read has nothing to offer.
	_ = filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(path); {
		case err != nil || !entry.IsDir():
			return nil //nolint:nilerr // see above
		case path != "." && strings.HasPrefix(name, "."), name == "node_modules", name == "vendor", name == "testdata":
			return fs.SkipDir
		case isRendered(path):
			dirs = append(dirs, path)
		}
		if helm.IsChart(path) || strings.Count(path, string(filepath.Separator))+1 == searchDepth {
			return fs.SkipDir
		}
		return nil
	})
	return dirs
}

// chooseInputs leaves out a base that another folder builds on, and a folder that has a workload
// of an earlier one, as a second overlay does. One entry of sonde.yaml names one workload.
func (r *run) chooseInputs(dirs []string) (chosen []string, err error) {
	loaded, bases := map[string]*source.Input{}, map[string]bool{}
	for _, dir := range dirs {
		loaded[dir] = r.pod.Input().Load(r.cmd.Context(), []string{dir}, quiet())
		for _, rendering := range loaded[dir].Renderings {
			if rendering.Build == nil {
				continue
			}
			for _, file := range rendering.Build.Files {
				used := filepath.Dir(file.Path)
				if used != yamlfiles.RealPath(dir) && kustomize.IsFileName(filepath.Base(file.Path)) {
					bases[used] = true
				}
			}
		}
	}
	taken := map[string]bool{}
	id := func(w *manifest.Workload) string { return w.Kind + "/" + w.Name }
	var errs []error
	for _, dir := range dirs {
		switch in := loaded[dir]; {
		case bases[yamlfiles.RealPath(dir)]:
		case input.Fault(in.Set) != nil:
			errs = append(errs, input.Fault(in.Set))
			r.streams.Note("leaving out %s, which does not render or has no container", dir)
		case slices.ContainsFunc(in.Workloads, func(w *manifest.Workload) bool { return taken[id(w)] }):
			r.streams.Note("leaving out %s, which repeats a workload; test it with: sonde test --config %s %[1]s",
				dir, config.FileName)
		default:
			chosen = append(chosen, dir)
			for _, w := range in.Workloads {
				taken[id(w)] = true
			}
		}
	}
	if len(chosen) == 0 {
		return nil, errors.Join(append(errs, errors.New("no chart or kustomization could be read"))...)
	}
	return chosen, nil
}

// writeProject writes a sonde.yaml with the workloads of the folders, and what they lack. It runs nothing.
func (r *run) writeProject(dirs []string) error {
	if _, err := os.Lstat(config.FileName); err == nil {
		return text.Hint(fmt.Errorf("%s is already there", config.FileName),
			"run sonde test, which prints the lines that it lacks; for probes, give --image REF or a manifest")
	}
	dirs, err := r.chooseInputs(dirs)
	if err != nil {
		return err
	}
	r.pod.TestEach()
	planned, err := r.pod.PlanInput(r.cmd, r.pod.Input().Load(r.cmd.Context(), dirs, r.streams), dirs, nil, r.streams)
	if err != nil {
		return err
	}
	content, err := r.projectHead(dirs)
	if err != nil {
		return err
	}
	lines, lacking := plan.WorkloadsSection(planned.Plan)
	if err := create(config.FileName, content+strings.Join(lines, "\n")+"\n"); err != nil {
		return err
	}
	for _, spec := range planned.Specs {
		if obstacles := planned.Obstacles(spec); obstacles != nil && planned.Settings(spec) == nil {
			first := obstacles[0]
			r.streams.Warn(fmt.Sprintf("%s cannot run yet: %v", spec.Workload.Name, first), text.HintOf(first))
		}
	}
	next := "run sonde test"
	if lacking {
		next = "put test values in it, and no real secret; then " + next
	}
	r.streams.Note("wrote %s, with %s; %s", config.FileName, text.Count(len(planned.Specs), "workload"), next)
	return nil
}

// projectHead returns the keys above the workloads.
func (r *run) projectHead(dirs []string) (string, error) {
	head := struct {
		Version     int      `yaml:"version"`
		Inputs      []string `yaml:"inputs"`
		Values      []string `yaml:"values,omitempty"`
		Release     string   `yaml:"release,omitempty"`
		KubeVersion string   `yaml:"kube-version,omitempty"`
	}{Version: 1, Inputs: dirs}
	flags := r.cmd.Flags()
	head.Values, _ = flags.GetStringArray("values") // the flags exist
	head.Release, head.KubeVersion = flags.Lookup("release").Value.String(), flags.Lookup("kube-version").Value.String()
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(savedFlags, flag.Name) {
			r.streams.Note("--%s is not written to %s", flag.Name, config.FileName)
		}
	})
	var out strings.Builder
	out.WriteString("# The inputs and flags of sonde lint and sonde test. " +
		"Only the workloads that are listed are tested.\n")
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(head), encoder.Close())
	return out.String(), err
}

// create writes a new settings file, and removes it again unless sonde test would accept it.
func create(name, content string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644) //nolint:gosec // it is to be committed
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = errors.Join(err, file.Close()); err == nil {
		var written *config.File
		if written, err = config.Read(name); err == nil {
			_, err = written.Inputs()
		}
	}
	if err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
