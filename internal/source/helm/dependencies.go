package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/once"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// Charts reads each chart once, with the dependencies that its charts folder lacks.
// It is safe for concurrent use.
type Charts struct {
	// Fetch allows helm pull.
	Fetch bool

	loaded once.Map[string, *chart]
	pulled once.Map[Remote, string]
}

// Open reads the chart at path.
func (c *Charts) Open(ctx context.Context, path string, settings Settings) (*Release, error) {
	loaded, err := c.loaded.Get(path, func() (*chart, error) {
		top, err := load(path)
		if err != nil {
			return nil, err
		}
		return top, c.complete(ctx, top, nil)
	})
	if err != nil {
		return nil, err
	}
	return &Release{Settings: settings, Path: path, chart: loaded}, nil
}

// An addition is a dependency that is put into the charts folder of a staged copy.
type addition struct {
	name, version string
	// path and chart are empty if the dependency is missing. A stand-in then takes its
	// place, and shows whether the values switch the dependency on.
	path  string
	chart *chart
}

// complete does what helm dependency build would, but changes no file of the chart.
// above holds the folders of the charts that depend on this one.
func (c *Charts) complete(ctx context.Context, parent *chart, above []string) error {
	if parent.packed {
		return nil
	}
	dir := yamlfiles.RealPath(parent.dir)
	if slices.Contains(above, dir) {
		return text.Hint(fmt.Errorf("its dependencies form a cycle through %s", parent.dir), "remove one of them")
	}
	found := slices.Clone(parent.vendored)
	for _, dependency := range parent.dependencies() {
		name := yamldoc.Text(dependency, "name")
		if slices.ContainsFunc(parent.vendored, func(sub *chart) bool { return sub.name() == name }) ||
			slices.ContainsFunc(parent.added, func(a addition) bool { return a.name == name }) {
			continue
		}
		a, err := c.find(ctx, parent, dependency)
		if err != nil {
			return err
		}
		if parent.added = append(parent.added, a); a.chart != nil {
			found = append(found, a.chart)
		}
	}
	parent.link(found)
	for _, sub := range found {
		if err := c.complete(ctx, sub, append(slices.Clip(above), dir)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Charts) find(ctx context.Context, parent *chart, dependency *yaml.Node) (a addition, err error) {
	a = addition{name: yamldoc.Text(dependency, "name"), version: yamldoc.Text(dependency, "version")}
	repository := yamldoc.Text(dependency, "repository")
	if local, ok := strings.CutPrefix(repository, "file://"); ok {
		if !filepath.IsAbs(local) {
			local = parent.path(local)
		}
		if IsChart(local) {
			a.path = local
			a.chart, err = load(local)
		}
		return a, err
	}
	if !c.Fetch || repository == "" {
		return a, nil
	}
	if a.path, err = c.Pull(ctx, Remote{repository, a.name, cmp.Or(parent.locked(a.name), a.version)}); err != nil {
		return a, err
	}
	data, err := yamlfiles.ReadFile(a.path)
	if err == nil { // the cache's path would differ between machines
		a.chart, err = (&loader{left: maxUnpacked}).archive(parent.path("charts/"+a.name+".tgz"), data, 0)
	}
	return a, err
}

// locked returns the version that Chart.lock gives a dependency, or "".
func (c *chart) locked(name string) string {
	for _, entry := range yamldoc.Items(yamldoc.Get(yamldoc.FirstRoot(c.files[lockFile]), "dependencies")) {
		if yamldoc.Text(entry, "name") == name {
			return yamldoc.Text(entry, "version")
		}
	}
	return ""
}

// additions returns those of the chart and of all its subcharts.
func (c *chart) additions() (all []addition) {
	c.each(nil, func(sub *chart, _ yamldoc.Path) { all = append(all, sub.added...) })
	return all
}

// stageAdditions puts the added dependencies into the chart's staged copy at dir.
func (c *chart) stageAdditions(dir string) (err error) {
	if c.packed {
		return nil
	}
	for _, sub := range c.vendored {
		err = errors.Join(err, sub.stageAdditions(filepath.Join(dir, "charts", filepath.Base(sub.dir))))
	}
	for i, a := range c.added {
		to := filepath.Join(dir, "charts", fmt.Sprint("added-", i))
		err = errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o700))
		switch {
		case a.chart == nil:
			err = errors.Join(err, a.writeStandIn(to))
		case a.chart.packed:
			err = errors.Join(err, stage(a.path, to+".tgz", nil, 0))
		default:
			err = errors.Join(err, stage(yamlfiles.RealPath(a.path), to, nil, 0), a.chart.stageAdditions(to))
		}
	}
	return err
}

const standInTemplate = "templates/sonde-missing-dependency.yaml"

var firstVersion = regexp.MustCompile(`\d+(\.\d+){0,2}(-[\w.-]+)?`)

func (a addition) writeStandIn(dir string) error {
	// Helm applies an alias only to a chart whose version is in the dependency's range.
	version := cmp.Or(firstVersion.FindString(a.version), "1.0.0")
	metadata := fmt.Appendf(nil, "{apiVersion: v2, name: %q, version: %q}", a.name, version)
	return errors.Join(
		os.MkdirAll(filepath.Join(dir, "templates"), 0o700),
		os.WriteFile(filepath.Join(dir, ChartFile), metadata, 0o600),
		os.WriteFile(filepath.Join(dir, standInTemplate), []byte("# The dependency is missing.\n"), 0o600))
}

// Missing returns an error if the output lacks a dependency that its values switch on.
func (o *Output) Missing() error {
	var names []string
	for doc := range o.documents {
		if folder, ok := strings.CutSuffix(o.source(doc), "/"+standInTemplate); ok {
			names = append(names, filepath.Base(folder))
		}
	}
	return o.Release.missing(names)
}

func (r *Release) missing(names []string) error {
	if len(names) == 0 {
		return nil
	}
	// "build" keeps to the lock file, but needs each repository to have been added.
	command := "update"
	if r.chart.files[lockFile] != nil {
		command = "build"
	}
	slices.Sort(names)
	return text.Hint(fmt.Errorf("the chart's dependencies are missing: %s", strings.Join(slices.Compact(names), ", ")),
		"add --fetch, or run: helm dependency %s %s", command, shellword.Quote(r.Path))
}

// Subcharts returns the folders of the subcharts that are part of the output.
func (o *Output) Subcharts() (dirs []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for doc := range o.documents {
		if c := o.template(doc).chart; c != o.Release.chart && c != nil && !slices.Contains(dirs, c.dir) {
			dirs = append(dirs, c.dir)
		}
	}
	return dirs
}
