package gitops

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

var (
	helmfileName = regexp.MustCompile(`(^|/)helmfile([^/]*|\.d/[^/]+)\.ya?ml(\.gotmpl)?$`)
	helmfileKey  = regexp.MustCompile(`(?m)^(releases|helmfiles|bases):`)
	action       = regexp.MustCompile(`(?m)^[^#\n]*\{\{`)
)

// IsHelmfile reports whether the file is one of helmfile's own.
func IsHelmfile(path string, data []byte) bool {
	return helmfileName.MatchString(filepath.ToSlash(path)) && helmfileKey.Match(data)
}

func needsHelmfile(file, reason string) error {
	return text.Hint(errors.New(reason), "run: helmfile --file %s template | sonde lint -", shellword.Quote(file))
}

// HelmfileReleases returns the releases of a helmfile, and the other helmfiles that it includes.
func HelmfileReleases(file string, data []byte) (all []*Deployer, err error) {
	if action.Match(data) {
		return nil, needsHelmfile(file, "the helmfile is a template, which can run commands")
	}
	if err := yamldoc.Check(data); err != nil {
		return nil, err
	}
	repositories := map[string]string{}
	for _, root := range yamldoc.Roots(data) {
		o := InFile(file, root)
		if o.has("bases") {
			return nil, needsHelmfile(file, "the helmfile has bases")
		}
		for _, r := range o.Items("repositories") {
			if repositories[r.text("name")] = r.text("url"); r.isTrue("oci") {
				repositories[r.text("name")] = "oci://" + strings.TrimPrefix(r.text("url"), "oci://")
			}
		}
		sources := func(r Object, c Checkout) ([]Source, error) { return c.release(r, repositories) }
		for _, r := range o.Items("releases") {
			if r.text("installed") != "false" {
				all = append(all, &Deployer{Object: r, Kind: "release", Name: r.text("name"), sources: sources})
			}
		}
		for _, sub := range o.Items("helmfiles") {
			name := filepath.Join(filepath.Dir(file), cmp.Or(sub.text("path"), sub.text()))
			all = append(all, &Deployer{Object: sub, Kind: "helmfile", Name: name, sources: included})
		}
	}
	return all, nil
}

func included(o Object, c Checkout) ([]Source, error) {
	pattern := filepath.Join(filepath.Dir(o.File), cmp.Or(o.text("path"), o.text()))
	files, _ := filepath.Glob(pattern) // a broken pattern matches nothing
	for _, file := range files {
		if _, err := inside(c.topOf(o.File), file); err != nil {
			return nil, err
		}
	}
	if len(files) == 0 {
		return nil, needsHelmfile(o.File, "it is not in this checkout")
	}
	return []Source{{Tool: Helmfile, Files: files}}, nil
}

// topOf returns the widest of the tops that holds the file, or else the file's folder.
func (c Checkout) topOf(file string) string {
	for _, top := range c.Tops {
		if yamlfiles.Within(yamlfiles.RealPath(top), yamlfiles.RealPath(file)) {
			return top
		}
	}
	return filepath.Dir(file)
}

// changeOutput are the keys of a release that change its output in ways that only helmfile knows.
var changeOutput = []string{
	"inherit", "condition", "secrets", "valuesTemplate", "setTemplate", "dependencies",
	"jsonPatches", "strategicMergePatches", "transformers", "postRenderer",
}

func (c Checkout) release(r Object, repositories map[string]string) ([]Source, error) {
	for _, key := range changeOutput {
		if r.has(key) {
			return nil, needsHelmfile(r.File, "it has the key "+key)
		}
	}
	dir, chart := filepath.Dir(r.File), r.text("chart")
	s := Source{Tool: Helm, Checkout: c.topOf(r.File), Namespace: r.text("namespace")}
	s.Settings.Name = r.text("name")
	local, err := inside(s.Checkout, filepath.Join(dir, chart))
	switch repository, name, _ := strings.Cut(chart, "/"); {
	case err == nil && toolFor(local) == Helm:
		s.Path = local
	case err == nil || name == "" || strings.Contains(repository, "::"):
		return nil, needsHelmfile(r.File, fmt.Sprintf("%q is not a chart", chart))
	case strings.HasPrefix(chart, "."):
		return nil, err
	case repository == "oci:":
		s.Remote.Repository, s.Remote.Name = path.Split(chart)
	default:
		s.Remote = helm.Remote{Repository: cmp.Or(repositories[repository], repository), Name: name}
	}
	s.Remote.Version = r.text("version")
	for _, item := range r.Items("values") {
		file, name := item.values(), item.text()
		if strings.HasSuffix(name, ".gotmpl") {
			return nil, needsHelmfile(r.File, name+" is a template, which can run commands")
		} else if name != "" {
			if file, err = readValues(s.Checkout, filepath.Join(dir, name)); err != nil && !r.has("missingFileHandler") {
				return nil, err
			}
		}
		s.Settings.Values = append(s.Settings.Values, file)
	}
	for _, key := range []string{"set", "setString"} {
		for _, item := range r.Items(key) {
			if !item.has("value") {
				return nil, needsHelmfile(r.File, "it sets "+item.text("name")+" from a file or a list")
			}
			s.Settings.Assign(item.text("name"), item.text("value"), key == "setString", item.at("value").position)
		}
	}
	return []Source{s}, nil
}
