package gitops

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

const maxApplications = 1000

var errTooMany = text.Hint(fmt.Errorf("its generators give more than the limit of %d Applications", maxApplications),
	"split it into several ApplicationSets")

// parameters fill the template for one Application. For a Go template they are a tree
// of JSON values. Otherwise they are flat, with keys such as path.basename.
type parameters map[string]any

func (x expander) generate(generator Object) (all []parameters, err error) {
	switch {
	case generator.has("list"):
		all, err = x.list(generator.at("list"))
	case generator.has("git"):
		all, err = x.git(generator.at("git"))
	case generator.has("matrix"):
		all, err = x.matrix(generator.Items("matrix", "generators"))
	default:
		kind := "unknown"
		for _, pair := range yamldoc.Pairs(generator.Node) {
			if pair.Name() != "selector" {
				kind = pair.Name()
			}
		}
		return nil, text.Hint(fmt.Errorf("it uses the %s generator, which Sonde does not expand", kind),
			"run: argocd appset generate FILE -o yaml | sonde lint -")
	}
	if err != nil || !generator.has("selector") {
		return all, err
	}
	var written metav1.LabelSelector
	decodeErr := decode(generator.at("selector"), &written)
	selector, err := metav1.LabelSelectorAsSelector(&written)
	if cmp.Or(decodeErr, err) != nil {
		return nil, notSupported("a selector that is not a valid label selector")
	}
	return slices.DeleteFunc(all, func(p parameters) bool {
		set := labels.Set{}
		for key, value := range flat(p) {
			set[key] = fmt.Sprint(value)
		}
		return !selector.Matches(set)
	}), nil
}

// parametersIn returns one set for a mapping, and one for each item of a list.
func parametersIn(n *yaml.Node) (all []parameters, err error) {
	if yamldoc.IsMapping(n) {
		n = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{n}}
	}
	if decode(Object{Node: n}, &all) != nil {
		return nil, text.Hint(errors.New("a generator's parameters are not mappings"), "write each as key: value")
	}
	return all, nil
}

// shaped gives the parameters the form that the kind of template needs.
func (x expander) shaped(p parameters) parameters {
	if x.goTemplate {
		return p
	}
	return flat(p)
}

func flat(tree parameters) parameters {
	p := parameters{}
	for key, value := range tree {
		below, isMapping := value.(map[string]any)
		if list, isList := value.([]any); isList {
			below = map[string]any{}
			for i, item := range list {
				below[strconv.Itoa(i)] = item
			}
		} else if !isMapping {
			p[key] = value
		}
		for rest, leaf := range flat(below) {
			p[key+"."+rest] = leaf
		}
	}
	return p
}

func (x expander) list(list Object) ([]parameters, error) {
	written, err := parametersIn(list.at("elements").Node)
	inText, textErr := parametersIn(yamldoc.FirstRoot([]byte(list.text("elementsYaml"))))
	all := slices.Concat(written, inText)
	for i := range all {
		all[i] = x.shaped(all[i])
	}
	return all, cmp.Or(err, textErr)
}

// matrix expands the second generator again for each result of the first, whose
// parameters it may use.
func (x expander) matrix(pair []Object) (all []parameters, err error) {
	if len(pair) != 2 {
		return nil, text.Hint(errors.New("a matrix needs exactly two generators"), "nest one matrix in another")
	}
	firsts, err := x.generate(pair[0])
	if err != nil {
		return nil, err
	}
	for _, first := range firsts {
		second, err := x.fillJSON(yamldoc.JSON(pair[1].Node), first)
		if err != nil {
			return nil, err
		}
		seconds, err := x.generate(Object{Node: yamldoc.FirstRoot(second)})
		if err != nil {
			return nil, err
		}
		if len(all)+len(seconds) > maxApplications {
			return nil, errTooMany
		}
		for _, p := range seconds {
			all = append(all, merged(p, first))
		}
	}
	return all, nil
}

// merged returns base with the values of top, which win.
func merged(base, top map[string]any) map[string]any {
	all := map[string]any{}
	maps.Copy(all, base)
	for key, value := range top {
		old, wasMapping := all[key].(map[string]any)
		if mapping, isMapping := value.(map[string]any); wasMapping && isMapping {
			value = merged(old, mapping)
		}
		all[key] = value
	}
	return all
}

func (x expander) git(git Object) (all []parameters, err error) {
	top, names := x.gitMatches(git)
	if len(names) == 0 {
		return nil, text.Hint(errors.New("its Git generator matches nothing in this checkout"),
			"correct the path; if it is in another repository, lint that one, and leave this out")
	}
	for _, name := range names {
		contents, dir, filename := []parameters{{}}, name, ""
		if git.has("files") {
			file, err := readValues(top, filepath.Join(top, name))
			if err := cmp.Or(err, yamldoc.Check(file.Data)); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			if root := yamldoc.FirstRoot(file.Data); root != nil {
				if contents, err = parametersIn(root); err != nil {
					return nil, err
				}
			}
			dir, filename = path.Dir(name), path.Base(name)
		}
		for _, content := range contents {
			p := merged(x.shaped(content), x.pathParameters(git.text("pathParamPrefix"), dir, filename))
			values := map[string]any{}
			for _, pair := range yamldoc.Pairs(git.at("values").Node) {
				if values[pair.Name()], err = x.fill(yamldoc.Text(pair.Value), p); err != nil {
					return nil, err
				}
			}
			all = append(all, merged(p, x.shaped(parameters{"values": values})))
		}
	}
	return all, nil
}

// gitMatches returns the folders or the files that a Git generator selects.
func (x expander) gitMatches(git Object) (top string, names []string) {
	files := git.has("files")
	patterns := slices.Concat(git.Items("directories"), git.Items("files"))
	for _, top = range x.Tops {
		for _, pattern := range patterns {
			if !pattern.isTrue("exclude") {
				names = append(names, matching(top, pattern.text("path"), files)...)
			}
		}
		for _, pattern := range patterns {
			if pattern.isTrue("exclude") {
				excluded := matching(top, pattern.text("path"), files)
				names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(excluded, name) })
			}
		}
		if len(names) > 0 {
			break
		}
	}
	slices.Sort(names)
	return top, slices.Compact(names)
}

// matching follows Argo CD: * matches a slash in a pattern for files, but not in one for folders.
func matching(top, pattern string, files bool) (names []string) {
	pattern = strings.TrimPrefix(path.Clean("/"+pattern), "/")
	base, _ := doublestar.SplitPattern(pattern)
	forFiles := wildcard(pattern)
	walk(filepath.Join(top, base), func(name string, isDir bool) bool {
		name = path.Join(base, name)
		matched, _ := path.Match(pattern, name) // a broken pattern matches nothing
		if (files && !isDir && forFiles.MatchString(name)) || (!files && isDir && matched) {
			names = append(names, name)
		}
		return files || strings.Count(name, "/") < strings.Count(pattern, "/")
	})
	return names
}

func (x expander) pathParameters(prefix, dir, filename string) parameters {
	about := map[string]any{"basename": path.Base(dir), "basenameNormalized": normalize(path.Base(dir))}
	if filename != "" {
		about["filename"], about["filenameNormalized"] = filename, normalize(filename)
	}
	p := parameters{"path": about}
	if x.goTemplate {
		about["path"], about["segments"] = dir, strings.Split(dir, "/")
	} else {
		p = merged(flat(p), parameters{"path": dir})
		for i, segment := range strings.Split(dir, "/") {
			p[fmt.Sprintf("path[%d]", i)] = segment
		}
	}
	if prefix != "" {
		return x.shaped(parameters{prefix: map[string]any(p)})
	}
	return p
}
