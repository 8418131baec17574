// Package helm renders charts with the user's helm, and finds the value or the
// line of a template that a rendered field came from.
package helm

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// The files of a chart that have a fixed name.
const (
	ChartFile  = "Chart.yaml"
	valuesFile = "values.yaml"
	lockFile   = "Chart.lock"
	schemaFile = "values.schema.json"
)

const (
	// maxUnpacked is Helm's own limit, MaxDecompressedChartSize. Here it is shared
	// by all the archives of one chart.
	maxUnpacked = 100 << 20
	// maxNesting stops at a subchart that is a link to its parent.
	maxNesting = 10
)

// IsChart reports whether the folder holds a chart.
func IsChart(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, ChartFile))
	return err == nil && info.Mode().IsRegular()
}

// IsPackageName reports whether the file is named like a packaged chart.
func IsPackageName(name string) bool {
	return strings.HasSuffix(name, ".tgz") || strings.HasSuffix(name, ".tar.gz")
}

// Variants returns the values files that lie beside a chart, for its environments and its tests.
func Variants(dir string) (paths []string) {
	seen := map[string]bool{yamlfiles.RealPath(filepath.Join(dir, valuesFile)): true} // one may be a link to another
	for _, pattern := range []string{"values-*.yaml", "values.*.yaml", "ci/*-values.yaml"} {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // the pattern is valid
		for _, name := range names {
			path := filepath.Join(dir, name)
			if key := yamlfiles.RealPath(path); !seen[key] && name != "values.schema.yaml" {
				paths, seen[key] = append(paths, path), true
			}
		}
	}
	return paths
}

// Mentions reports whether a template of the chart matches.
func Mentions(path string, pattern *regexp.Regexp) bool {
	c, err := load(path)
	return err == nil && slices.ContainsFunc(slices.Collect(maps.Values(c.files)), pattern.Match)
}

// A chart holds the files of a chart or a subchart that say where values go.
type chart struct {
	// dir is the chart's folder. For a packed chart it leads into the archive.
	dir    string
	packed bool
	// files are Chart.yaml, the values, their schema and the templates, by their
	// slash-separated paths in dir.
	files    map[string][]byte
	metadata *yaml.Node
	// subcharts are keyed as the values and the "# Source:" lines name them: by
	// their alias if they have one.
	subcharts map[string]*chart
	// vendored are the subcharts in the charts folder, and added are the other dependencies.
	vendored []*chart
	added    []addition
}

// A loader reads one chart and its subcharts.
type loader struct{ left int64 }

func load(path string) (*chart, error) {
	l := loader{left: maxUnpacked}
	return l.open(path, 0)
}

func (l *loader) open(path string, depth int) (*chart, error) {
	if IsChart(path) {
		return l.folder(path, depth)
	}
	data, err := yamlfiles.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return l.archive(path, data, depth)
}

func isKept(name string) bool {
	return slices.Contains([]string{ChartFile, "requirements.yaml", lockFile, valuesFile, schemaFile}, name) ||
		strings.HasPrefix(name, "templates/")
}

func (l *loader) folder(dir string, depth int) (*chart, error) {
	c := &chart{dir: dir, files: map[string][]byte{}}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || name == "templates" {
			return err
		}
		if entry.IsDir() && !isKept(name) {
			return fs.SkipDir
		}
		if info, statErr := os.Stat(c.path(name)); isKept(name) && statErr == nil && info.Mode().IsRegular() {
			c.files[name], err = yamlfiles.ReadFile(c.path(name))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var found []*chart
	entries, _ := os.ReadDir(c.path("charts")) // most charts have none
	for _, entry := range entries {
		if sub := c.path("charts/" + entry.Name()); depth < maxNesting && (IsChart(sub) || IsPackageName(sub)) {
			subchart, err := l.open(sub, depth+1)
			if err != nil {
				return nil, err
			}
			found = append(found, subchart)
		}
	}
	c.vendored = found
	c.link(found)
	return c, nil
}

func (l *loader) archive(name string, data []byte, depth int) (*chart, error) {
	files, err := l.unpack(data)
	if err == nil && files[ChartFile] == nil {
		err = errors.New("it holds no " + ChartFile)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a packaged chart: %w", filepath.Base(name), err)
	}
	return l.unpacked(name, files, depth)
}

// unpack returns the files of an archive, by their paths below its top folder.
func (l *loader) unpack(data []byte) (map[string][]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		if l.left -= header.Size; l.left < 0 {
			return nil, fmt.Errorf("it unpacks to more than the limit of %d MiB", maxUnpacked>>20)
		}
		if _, name, ok := strings.Cut(path.Clean(header.Name), "/"); ok && header.Typeflag == tar.TypeReg {
			if files[name], err = io.ReadAll(archive); err != nil {
				return nil, err
			}
		}
	}
}

func (l *loader) unpacked(dir string, files map[string][]byte, depth int) (*chart, error) {
	c := &chart{dir: dir, packed: true, files: map[string][]byte{}}
	var found []*chart
	folders := map[string]map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		below, inCharts := strings.CutPrefix(name, "charts/")
		folder, rest, inFolder := strings.Cut(below, "/")
		switch {
		case isKept(name):
			c.files[name] = files[name]
		case !inCharts || depth == maxNesting:
		case inFolder:
			if folders[folder] == nil {
				folders[folder] = map[string][]byte{}
			}
			folders[folder][rest] = files[name]
		case IsPackageName(name):
			sub, err := l.archive(c.path(name), files[name], depth+1)
			if err != nil {
				return nil, err
			}
			found = append(found, sub)
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		sub, err := l.unpacked(c.path("charts/"+folder), folders[folder], depth+1)
		if err != nil {
			return nil, err
		}
		found = append(found, sub)
	}
	c.link(found)
	return c, nil
}

// link reads Chart.yaml, and gives each subchart the names that it has there.
func (c *chart) link(found []*chart) {
	c.metadata = yamldoc.FirstRoot(c.files[ChartFile])
	c.subcharts = map[string]*chart{}
	for _, sub := range found {
		listed := false
		for _, dependency := range c.dependencies() {
			if yamldoc.Text(dependency, "name") == sub.name() {
				c.subcharts[aliasOf(dependency)], listed = sub, true
			}
		}
		if !listed {
			c.subcharts[sub.name()] = sub
		}
	}
}

func (c *chart) name() string { return yamldoc.Text(c.metadata, "name") }

func (c *chart) dependencies() []*yaml.Node {
	return slices.Concat(yamldoc.Items(yamldoc.Get(c.metadata, "dependencies")),
		yamldoc.Items(yamldoc.Get(yamldoc.FirstRoot(c.files["requirements.yaml"]), "dependencies")))
}

func aliasOf(dependency *yaml.Node) string {
	return cmp.Or(yamldoc.Text(dependency, "alias"), yamldoc.Text(dependency, "name"))
}

func (c *chart) path(name string) string { return filepath.Join(c.dir, filepath.FromSlash(name)) }

// each calls visit for the chart and every subchart, subcharts first. prefix
// leads from the top chart's values to those of the visited chart.
func (c *chart) each(prefix yamldoc.Path, visit func(c *chart, prefix yamldoc.Path)) {
	for _, alias := range slices.Sorted(maps.Keys(c.subcharts)) {
		c.subcharts[alias].each(prefix.Key(alias), visit)
	}
	visit(c, prefix)
}
