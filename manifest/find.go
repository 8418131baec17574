package manifest

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

const (
	keyContainers          = "containers"
	keyInitContainers      = "initContainers"
	keyEphemeralContainers = "ephemeralContainers"
	keyLiveness            = "livenessProbe"
	keyReadiness           = "readinessProbe"
	keyStartup             = "startupProbe"
	keyLifecycle           = "lifecycle"
)

var probeKeys = []string{keyLiveness, keyReadiness, keyStartup}

// builtInKind returns the object's kind in the right case if it is one of
// Kubernetes' own kinds that hold a pod spec, and "" otherwise.
func (o object) builtInKind() string {
	switch group, _, _ := strings.Cut(o.apiVersion, "/"); group {
	case "", "v1", "apps", "batch", "extensions":
	default:
		return ""
	}
	for _, kind := range []string{"Pod", "PodTemplate", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"} {
		if strings.EqualFold(kind, o.kind) {
			return kind
		}
	}
	return ""
}

// podSpecPath returns where a built-in kind keeps its pod spec, and nil for any
// other kind.
func (o object) podSpecPath() Path {
	switch o.builtInKind() {
	case "":
		return nil
	case "Pod":
		return Path{}.Key("spec")
	case "PodTemplate":
		return Path{}.Key("template", "spec")
	case "CronJob":
		return Path{}.Key("spec", "jobTemplate", "spec", "template", "spec")
	}
	return Path{}.Key("spec", "template", "spec")
}

var patternGroups = regexp.MustCompile(`(kyverno\.io|gatekeeper\.sh|kubewarden\.io|toolkit\.fluxcd\.io|` +
	`^admissionregistration\.k8s\.io|^policy\.open-cluster-management\.io)/`)

// describesPods reports whether the object's containers are a schema, a policy's
// pattern, a patch or a chart's values, and not a pod.
func (o object) describesPods() bool {
	return o.kind == "CustomResourceDefinition" || patternGroups.MatchString(o.apiVersion) ||
		(strings.HasPrefix(o.apiVersion, "argoproj.io/") && strings.HasPrefix(o.kind, "Application"))
}

// A site is a mapping that holds containers.
type site struct {
	path Path // from the object's root
	// containers lead from there to each container, unless it is a pod spec.
	containers []Path
}

// sites returns the places in an object that hold containers.
func (o object) sites() []site {
	var spec *yaml.Node
	path := o.podSpecPath()
	if found, steps := yamldoc.Find(o.node, path); path != nil && steps == len(path) {
		spec = found.Value
	}
	if !yamldoc.IsNull(yamldoc.Get(spec, keyContainers)) || isPodSpec(spec) {
		return []site{{path: path}}
	}
	if o.describesPods() {
		return nil
	}
	f := finder{object: o}
	f.walk(o.node, make(Path, 0, 16))
	if f.sites == nil && spec != nil && strayProbe(spec) != nil {
		return []site{{path: path}} // "containers" is misspelt, which validation reports
	}
	return f.sites
}

type finder struct {
	object object
	sites  []site
}

func (f *finder) walk(n *yaml.Node, path Path) {
	if isPodSpec(n) {
		f.sites = append(f.sites, site{path: slices.Clone(path)})
	}
	for i, item := range yamldoc.Items(n) {
		f.walk(item, append(path, Step{Index: i, InList: true}))
	}
	var loose []Path
	for _, pair := range yamldoc.Pairs(n) {
		switch key := pair.Name(); {
		case key == "metadata" || (key == "status" && len(path) == 0):
		case (key == keyContainers || key == keyInitContainers || key == keyEphemeralContainers) && isPodSpec(n):
		default:
			found := f.looseContainers(key, pair.Value)
			if loose = append(loose, found...); found == nil {
				f.walk(pair.Value, append(path, Step{Key: key}))
			}
		}
	}
	if loose != nil {
		f.sites = append(f.sites, site{slices.Clone(path), loose})
	}
}

func isPodSpec(n *yaml.Node) bool {
	return slices.ContainsFunc(yamldoc.Items(yamldoc.Get(n, keyContainers)), isContainer) ||
		slices.ContainsFunc(yamldoc.Items(yamldoc.Get(n, keyInitContainers)), isContainer)
}

func isContainer(n *yaml.Node) bool {
	has := func(key string) bool { return yamldoc.Get(n, key) != nil }
	return has("name") || has("image") || slices.ContainsFunc(probeKeys, has)
}

// looseContainers finds containers outside a pod spec, such as a workflow's
// "container", a task's "sidecars" and an operator's "extraContainers".
func (f *finder) looseContainers(key string, value *yaml.Node) (paths []Path) {
	name := strings.TrimSuffix(strings.ToLower(key), "s")
	if f.object.kind == "" || (!strings.HasSuffix(name, "container") && name != "sidecar" && name != "step") {
		return nil
	}
	complete := func(n *yaml.Node) bool { return yamldoc.Text(n, "image") != "" }
	if complete(value) {
		return []Path{Path{}.Key(key)}
	}
	for i, item := range yamldoc.Items(value) {
		if complete(item) {
			paths = append(paths, Path{}.Key(key).Index(i))
		}
	}
	return paths
}
