package gitops

import (
	"cmp"
	"errors"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

func sourcesOf(spec Object) []Object {
	for _, single := range []Object{spec.at("source"), spec.at("sourceHydrator", "drySource")} {
		if (single.has("repoURL") || single.has("path") || single.has("chart")) && !spec.has("sources") {
			return []Object{single}
		}
	}
	return spec.Items("sources")
}

// application follows GenerateManifests in Argo CD's reposerver.
func application(o Object, c Checkout) (sources []Source, failure error) {
	spec := o.at("spec")
	for _, source := range sourcesOf(spec) {
		if source.has("ref") && !source.has("path") && !source.has("chart") { // it only holds values files
			continue
		}
		s, err := c.argoSource(o, source)
		if failure = cmp.Or(failure, err); err == nil {
			s.Namespace, s.KeepsReplicas = spec.text("destination", "namespace"), keepsReplicas(spec)
			sources = append(sources, s)
		}
	}
	return sources, failure
}

func keepsReplicas(spec Object) bool {
	respected := slices.ContainsFunc(spec.Items("syncPolicy", "syncOptions"),
		func(option Object) bool { return option.text() == "RespectIgnoreDifferences=true" })
	return respected && slices.ContainsFunc(spec.Items("ignoreDifferences"), func(ignored Object) bool {
		return ignored.has("managedFieldsManagers") || strings.Contains(string(yamldoc.JSON(ignored.Node)), "replicas")
	})
}

func (c Checkout) argoSource(app, source Object) (s Source, err error) {
	url := source.text("repoURL")
	switch {
	case source.has("plugin"):
		return s, notSupported("a plugin")
	case source.text("chart") != "":
		if !strings.Contains(url, "://") {
			url = "oci://" + url
		}
		s.Tool = Helm
		s.Remote = helm.Remote{Repository: url, Name: source.text("chart"), Version: source.text("targetRevision")}
	case strings.HasPrefix(url, "oci://") && path.Clean(source.text("path")) == ".":
		s.Tool, s.Remote.Version = Helm, source.text("targetRevision")
		s.Remote.Repository, s.Remote.Name = path.Split(url)
	default:
		if s, err = c.locate(url, source.text("path")); err != nil {
			return s, err
		}
		if !source.has("directory") {
			s.Tool = toolFor(s.Path)
		}
	}
	switch s.Tool {
	case Helm:
		err = c.argoHelm(app, source.at("helm"), &s)
	case Kustomize:
		err = argoKustomize(source.at("kustomize"), &s)
	default:
		err = argoDirectory(source.at("directory"), &s)
	}
	return s, err
}

func (c Checkout) argoHelm(app, options Object, s *Source) error {
	name := app.text("metadata", "name")
	s.Settings.Name = cmp.Or(options.text("releaseName"), shortName(name))
	s.Settings.Namespace, s.Settings.KubeVersion = options.text("namespace"), options.text("kubeVersion")
	environment := strings.NewReplacer("$ARGOCD_APP_NAMESPACE", app.text("spec", "destination", "namespace"),
		"$ARGOCD_APP_NAME", name, "${ARGOCD_APP_NAME}", name)

	for _, item := range options.Items("valueFiles") {
		files, err := c.argoFiles(environment.Replace(item.text()), s)
		ignored := errors.Is(err, errAbsent) && options.isTrue("ignoreMissingValueFiles")
		if err != nil && !ignored {
			return err
		}
		s.Settings.Values = append(s.Settings.Values, files...)
	}
	if options.has("valuesObject") { // it replaces values
		s.Settings.Values = append(s.Settings.Values, options.at("valuesObject").values())
	} else {
		s.Settings.Values = append(s.Settings.Values, options.at("values").values())
	}
	for _, p := range options.Items("parameters") {
		value := p.at("value")
		s.Settings.Assign(p.text("name"), environment.Replace(value.text()), p.isTrue("forceString"), value.position)
	}
	for _, p := range options.Items("fileParameters") {
		files, err := c.argoFiles(p.text("path"), s)
		if err != nil || len(files) == 0 {
			return err
		}
		s.Settings.Assign(p.text("name"), string(files[0].Data), true, p.position)
	}
	return nil
}

// argoFiles reads the values files that a name or a glob stands for.
func (c Checkout) argoFiles(name string, s *Source) (files []helm.File, err error) {
	top, pattern := cmp.Or(s.Checkout, c.Tops[0]), filepath.Join(s.Path, name)
	switch _, rest, _ := strings.Cut(name, "/"); {
	case strings.Contains(name, "://"):
		return nil, notSupported("values from a URL or a plugin")
	case strings.HasPrefix(name, "$") || (strings.HasPrefix(name, "/") && s.Path != ""):
		// $ref/ names another source's repository, and / the source's own.
		if found, err := c.locate("", rest); err == nil {
			top = found.Checkout
		}
		pattern = filepath.Join(top, rest)
	case s.Path == "" && name == "values.yaml": // the chart's defaults
		return nil, nil
	case s.Path == "":
		return nil, notSupported("the values files of a remote chart")
	}
	paths, _ := doublestar.FilepathGlob(pattern) // a name that is no valid glob is read as it is
	if slices.Sort(paths); len(paths) == 0 {
		paths = []string{pattern}
	}
	for _, path := range paths {
		file, err := readValues(top, path)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func argoKustomize(options Object, s *Source) error {
	var edit kustomize.Edit
	edit.Namespace = options.text("namespace")
	edit.NamePrefix, edit.NameSuffix = options.text("namePrefix"), options.text("nameSuffix")
	for _, item := range options.Items("replicas") {
		count, _ := strconv.ParseInt(item.text("count"), 10, 32) // Argo CD refuses other text
		edit.Replicas = append(edit.Replicas, types.Replica{Name: item.text("name"), Count: count})
	}
	for _, item := range options.Items("images") {
		edit.Images = append(edit.Images, imageOverride(item.text()))
	}
	label := types.Label{IncludeSelectors: !options.isTrue("labelWithoutSelector")}
	if decode(options.at("commonLabels"), &label.Pairs) == nil && label.Pairs != nil {
		edit.Labels = []types.Label{label}
	}
	err := readPatches(options, &edit)
	s.Edits = []kustomize.Edit{edit}
	return err
}

// imageOverride reads [OLD=]NAME[:TAG][@DIGEST], as kustomize edit set image does.
func imageOverride(written string) (image types.Image) {
	old, name, renamed := strings.Cut(written, "=")
	if !renamed {
		name = old
	}
	name, image.Digest, _ = strings.Cut(name, "@")
	if i := strings.LastIndexAny(name, ":/"); i >= 0 && name[i] == ':' {
		name, image.NewTag = name[:i], name[i+1:]
	}
	if image.Name = name; renamed {
		image.Name, image.NewName = old, name
	}
	return image
}

func argoDirectory(options Object, s *Source) (err error) {
	include, exclude := wildcard(cmp.Or(options.text("include"), "*")), wildcard(options.text("exclude"))
	walk(s.Path, func(name string, isDir bool) bool {
		switch ext := path.Ext(name); {
		case isDir || !include.MatchString(name) || exclude.MatchString(name):
		case ext == ".jsonnet":
			err = notSupported("Jsonnet")
		case ext == ".yaml" || ext == ".yml" || ext == ".json":
			s.Files = append(s.Files, filepath.Join(s.Path, name))
		}
		return options.isTrue("recurse")
	})
	return err
}

// wildcard compiles a pattern of Argo CD's, in which * also matches a slash.
func wildcard(pattern string) *regexp.Regexp {
	translate := strings.NewReplacer(`\*`, ".*", `\?`, ".", `\{`, "(", `\}`, ")", ",", "|")
	compiled, err := regexp.Compile("^(" + translate.Replace(regexp.QuoteMeta(pattern)) + ")$")
	if err != nil { // a brace is not closed
		return regexp.MustCompile("^" + regexp.QuoteMeta(pattern) + "$")
	}
	return compiled
}
