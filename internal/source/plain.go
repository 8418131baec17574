package source

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// readFiles reads the files of these units, within the limit on their total size.
func (r *reader) readFiles(units []*unit) {
	var unread []yamlfiles.File
	byPath := map[string]*yamlfiles.File{}
	for _, u := range units {
		unread, byPath[u.file.Path] = append(unread, *u.file), u.file
	}
	for file := range yamlfiles.Read(unread, r.stdin) {
		*byPath[file.Path] = file
	}
}

// parseFile reads a plain file. A helmfile has no objects, but deploys its releases.
func (r *reader) parseFile(ctx context.Context, file yamlfiles.File) (o *output, err error) {
	o, named := &output{path: file.Path}, r.named[yamlfiles.Abs(file.Path)]
	switch {
	case file.Err != nil && (named || file.Err.PastLimit):
		return o, inputError{file.Err}
	case file.Err != nil:
		return o, file.Err
	case !r.options.NoRender && gitops.IsHelmfile(file.Path, file.Data):
		o.deployers, err = gitops.HelmfileReleases(file.Path, file.Data)
		return o, err
	}
	o.parse(file.Path, file.Data, nil)
	if !named || r.options.SkipOther {
		o.skipUnlessKubernetes(file.Data)
	}
	if !named {
		o.skipWithoutKind()
	}
	if !file.Piped {
		o.refuseTemplates(isPlaceholder)
	}
	if len(o.Workloads) == 0 && len(o.Skipped) == 1 && o.Skipped[0].Kind == "" && composeServices(file.Data) != nil {
		o.Skipped[0].Reason = "a Compose file"
	}
	if r.options.NoRender {
		return o, nil
	}
	o.takeDeployers()
	if file.Piped {
		o.chart = helm.Piped(file.Data)
	}
	for _, w := range o.Workloads {
		if o.chart != nil && o.chart.HasSource(w.Document) {
			setOrigin(w, chartOrigin(ctx, o.chart).locate)
		}
	}
	return o, nil
}

var (
	// These match the text of a file that does not parse.
	kindKey = regexp.MustCompile(`(?m)^kind *:|^\s*"kind" *:|^\{.*\bkind"? *:`)
	hasPods = regexp.MustCompile(`\b(containers"? *:|kind"? *: *["']?(Pod|Deployment|StatefulSet|DaemonSet|` +
		`ReplicaSet|Job|CronJob|Rollout|HelmRelease|Application|ApplicationSet)\b)|kustomize\.toolkit\.fluxcd\.io/v`)
)

// skipUnlessKubernetes passes over a file that does not parse, if it is other YAML,
// such as an Ansible playbook, or is a template of objects that have no pods.
func (o *output) skipUnlessKubernetes(data []byte) {
	if len(o.Errors) == 0 {
		return
	}
	if file, err := yamldoc.Open(data); err == nil { // it may be UTF-16
		data = file.Text
	}
	skipped := manifest.Skipped{Position: o.Errors[0].Position}
	isManifest := kindKey.Match(data) && (bytes.Contains(data, []byte("apiVersion")) || hasPods.Match(data))
	switch {
	case !isManifest:
		skipped.Reason = "not a Kubernetes manifest, and not valid YAML"
	case strings.Contains(o.Errors[0].Message, "template") && !hasPods.Match(data):
		skipped.Reason = "a template with no container"
	default:
		return
	}
	o.Errors, o.Skipped = nil, append(o.Skipped, skipped)
}

// skipWithoutKind passes over containers in other YAML, such as a chart's values.
func (o *output) skipWithoutKind() {
	o.Workloads = slices.DeleteFunc(o.Workloads, func(w *manifest.Workload) bool {
		if w.Kind == "" {
			o.Skipped = append(o.Skipped, manifest.Skipped{Position: w.Position(nil), Reason: "not a Kubernetes object"})
		}
		return w.Kind == ""
	})
}
