// Package generate writes manifests for sonde init: a Deployment and a Service
// for an app that has none, and probes for a container that has none.
package generate

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/text/redact"
)

// An App is what a Deployment needs to know, apart from ports and probes.
type App struct {
	Name, Image string
	// ImageComment says what to do about an image that is only a placeholder.
	ImageComment  string
	Command, Args []string
	WorkingDir    string
	// User and Group are nil where the image decides.
	User, Group *int64
	// Env goes into the Deployment, and SecretEnv into a Secret.
	Env, SecretEnv map[string]string
	Volumes        []Volume
	// GraceSeconds is the time that the app needs to stop, or 0 for the default.
	GraceSeconds int64

	// Service is the app's name in its Compose file, or "".
	Service string
	// Healthcheck and Ports are what the app's source declares.
	Healthcheck discover.Healthcheck
	Ports       []int32
}

// A Volume is written as an emptyDir, since only the user knows its source in a cluster.
type Volume struct {
	Name, MountPath string
	// Source is a file or folder on this host that holds its content, or "".
	Source string
	// SubPath is set if Source is a single file.
	SubPath string
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// NameFrom makes a Service's name from an image reference, a path or another name.
func NameFrom(s string) string {
	s, _, _ = strings.Cut(s, "@")
	s, _, _ = strings.Cut(path.Base(s), ":")
	s = strings.TrimLeft(notInName.ReplaceAllString(strings.ToLower(s), "-"), "-0123456789")
	return cmp.Or(strings.TrimRight(s[:min(len(s), validation.DNS1035LabelMaxLength)], "-"), "app")
}

// Manifest returns a Deployment without probes, and a Service if there are ports.
func (a *App) Manifest(ports []*discover.Port) ([]byte, error) {
	labels := mapping("app.kubernetes.io/name", a.Name)
	containerPorts, servicePorts := portLists(ports)
	var mounts, volumes []*yaml.Node
	for _, v := range a.Volumes {
		mounts = append(mounts, mapping("name", v.Name, "mountPath", v.MountPath, "subPath", v.SubPath))
		volume := mapping("name", v.Name, "emptyDir", struct{}{})
		volume.HeadComment = "Replace emptyDir with a claim if the data must outlive the pod."
		if v.Source != "" {
			volume.HeadComment = fmt.Sprintf("Replace emptyDir with a ConfigMap or a claim. It was tested with a copy of %q.", v.Source)
		}
		volumes = append(volumes, volume)
	}
	container := mapping("name", a.Name, "image", a.Image, "command", a.Command, "args", a.Args, "workingDir", a.WorkingDir,
		"securityContext", mapping("runAsUser", a.User, "runAsGroup", a.Group), "env", a.variables(), "volumeMounts", mounts, "ports", containerPorts)
	container.Content[2].HeadComment = a.ImageComment

	pod := mapping("enableServiceLinks", false,
		"terminationGracePeriodSeconds", a.GraceSeconds, "containers", []*yaml.Node{container}, "volumes", volumes)
	pod.Content[0].HeadComment = "Otherwise a Service named web sets WEB_PORT=tcp://…, which an app may take for its own."

	var objects []*yaml.Node
	object := func(apiVersion, kind, key string, value *yaml.Node) {
		objects = append(objects, mapping("apiVersion", apiVersion, "kind", kind, "metadata", mapping("name", a.Name), key, value))
	}
	object("apps/v1", "Deployment", "spec", mapping("replicas", 2, "selector", mapping("matchLabels", labels), "template", mapping(
		"metadata", mapping("labels", labels),
		"spec", pod,
	)))
	if servicePorts != nil {
		object("v1", "Service", "spec", mapping("selector", labels, "ports", servicePorts))
	}
	if len(a.SecretEnv) > 0 {
		object("v1", "Secret", "stringData", encode(a.SecretEnv))
		objects[len(objects)-1].HeadComment = "These values may be secret. Keep this object out of version control."
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, o := range objects {
		if err := encoder.Encode(o); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func (a *App) variables() (env []*yaml.Node) {
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		env = append(env, mapping("name", name, "value", a.Env[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(a.SecretEnv)) {
		env = append(env, mapping("name", name, "valueFrom", mapping("secretKeyRef", mapping("name", a.Name, "key", name))))
	}
	return env
}

// moveArgumentsToSecret replaces each secret in the command line with a reference to a variable
// of the Secret. Compose has filled in the ${PASSWORD} that the user wrote there.
func (a *App) moveArgumentsToSecret() {
	const shortest = 8 // a shorter value is replaced only as a whole argument, since it may be part of another word
	replace := func(value, name string) {
		for _, words := range [][]string{a.Command, a.Args} {
			for i, word := range words {
				if len(value) >= shortest || word == value || strings.HasSuffix(word, "="+value) {
					words[i] = strings.ReplaceAll(word, value, "$("+name+")")
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.SecretEnv)) {
		if redact.IsSecret(name, a.SecretEnv[name]) {
			replace(discover.Literal(a.SecretEnv[name]), name)
		}
	}
	for i, value := range redact.Credentials(strings.Join(slices.Concat(a.Command, a.Args), " ")) {
		name := fmt.Sprint("ARGUMENT_", i+1)
		a.SecretEnv[name] = strings.ReplaceAll(value, "$$", "$")
		replace(value, name)
	}
}

// portLists leaves a port out of the Service if the app declares others and not this one.
func portLists(ports []*discover.Port) (container, service []*yaml.Node) {
	taken := map[string]bool{}
	for _, p := range ports {
		name := string(p.Protocol)
		if taken[name] {
			name = fmt.Sprint(name, "-", p.Number)
		}
		taken[name] = true
		container = append(container, mapping("name", name, "containerPort", p.Number))
		if p.Declared || !ports[0].Declared {
			service = append(service, mapping("name", name, "port", p.Number, "targetPort", name))
		}
	}
	return container, service
}

// mapping returns keys and values in the order given, without the empty values.
// The Kubernetes types would give the keys in alphabetical order.
func mapping(keysAndValues ...any) *yaml.Node {
	m := &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(keysAndValues, 2) {
		var value *yaml.Node
		switch v := pair[1].(type) {
		case *yaml.Node:
			value = v
		case []*yaml.Node:
			value = &yaml.Node{Kind: yaml.SequenceNode, Content: v}
		default:
			value = encode(v)
		}
		empty := len(value.Content) == 0 && (value.Value == "" || value.Tag == "!!null" || pair[1] == int64(0))
		if !empty || pair[1] == struct{}{} {
			m.Content = append(m.Content, encode(pair[0]), value)
		}
	}
	return m
}

func encode(value any) *yaml.Node {
	var n yaml.Node
	_ = n.Encode(value) // text, numbers, and lists and maps of those always encode
	return &n
}
