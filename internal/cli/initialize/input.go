//go:build unix

package initialize

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/input"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/generate"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// read plans a run of the app as it is, from a manifest or from a Deployment made for it.
func (r *run) read(args []string) (planned *podflags.Run, err error) {
	paths, command := cli.SplitAtDash(r.cmd, args)
	r.command = command
	switch {
	case len(paths) == 0 && r.service != "":
		return nil, cli.Usage(r.cmd, errors.New("--service needs a Compose file as the argument"))
	case len(paths) == 0:
		r.app, err = bareApp(r.cmd, command)
	case len(paths) == 1 && (r.service != "" || isCompose(paths[0])):
		r.app, err = r.composeApp(paths[0])
	case r.service != "":
		return nil, cli.Usage(r.cmd, errors.New("--service takes one Compose file, and no other input"))
	default:
		return r.readManifest(paths)
	}
	if err != nil {
		return nil, err
	}
	if r.name != "" && validation.IsDNS1035Label(r.name) != nil {
		return nil, text.Hint(fmt.Errorf("--name %q cannot be the name of a Service", r.name), "try --name %s", generate.NameFrom(r.name))
	}
	r.app.Name = cmp.Or(r.name, r.app.Name)
	if r.text, err = r.app.Manifest(nil); err != nil {
		return nil, err
	}
	return r.plan(manifest.Parse(r.app.Name+".yaml", r.text), r.streams)
}

func (r *run) plan(set *manifest.Set, streams *cli.Streams) (*podflags.Run, error) {
	return r.pod.PlanInput(r.cmd, &source.Input{Set: set}, nil, r.command, streams)
}

// bareApp describes the app of --image or of a command.
func bareApp(cmd *cobra.Command, command []string) (*generate.App, error) {
	images, err := cmd.Flags().GetStringArray("image")
	switch {
	case err != nil:
		return nil, err
	case len(images) == 1 && !strings.Contains(images[0], "="):
		return &generate.App{Name: generate.NameFrom(images[0]), Image: images[0]}, nil
	case len(images) > 0:
		return nil, cli.Usage(cmd, errors.New("without a manifest, --image takes one REF and no container name"))
	case len(command) == 0:
		return nil, text.Hint(errors.New("no app was named"),
			"give --image REF, a command after --, a Compose file with --service NAME, a manifest, or a chart")
	}
	// A command's own name is often that of a runtime, such as node.
	dir, err := os.Getwd()
	return &generate.App{Name: generate.NameFrom(filepath.Base(dir)), Image: "your-image", ImageComment: "Put the app's image here. The probes were tested with a command on a host."}, err
}

// isCompose reports whether the file has Compose's list of services.
func isCompose(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // a pipe can be read only once
		return false
	}
	data, _ := os.ReadFile(path) // the reader of manifests reports any error
	return slices.ContainsFunc(yamldoc.Roots(data), func(root *yaml.Node) bool {
		return yamldoc.Get(root, "kind") == nil && yamldoc.IsMapping(yamldoc.Get(root, "services"))
	})
}

// composeApp describes a service, and sets the flags that give it its volumes and dependencies.
func (r *run) composeApp(path string) (*generate.App, error) {
	config, err := compose.Config(r.cmd.Context(), path)
	if err != nil {
		return nil, err
	}
	app, notes, err := generate.FromCompose(config, r.service)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, note := range notes {
		r.streams.Note("%s", note)
	}
	flags := r.cmd.Flags()
	if images, _ := flags.GetStringArray("image"); len(images) == 1 && !strings.Contains(images[0], "=") {
		app.Image, app.ImageComment = images[0], ""
	}
	r.pod.UseCompose(path, app.Service)
	return app, r.copyMounts(app)
}

// readManifest keeps the text of the file that holds the chosen workload.
func (r *run) readManifest(paths []string) (*podflags.Run, error) {
	var stdin bytes.Buffer
	streams := *r.streams
	streams.In = io.TeeReader(streams.In, &stdin)
	in := r.pod.Input().Load(r.cmd.Context(), paths, &streams)
	if err := cmp.Or(input.Fault(in.Set), r.chooseWorkload(in.Workloads)); err != nil {
		return nil, err
	}
	planned, err := r.pod.PlanInput(r.cmd, in, paths, r.command, r.streams)
	if err != nil {
		return nil, err
	}
	switch w := planned.Specs[0].Workload; {
	case len(planned.Specs) > 1:
		return nil, errOneWorkload
	case in.Generated(w):
		return nil, text.Hint(fmt.Errorf("%s comes from a chart or a kustomization, which init cannot print", w.Name),
			"render it first, and copy the probes from the result: helm template CHART | sonde init -")
	case w.File == "-":
		r.text = stdin.Bytes()
	default:
		if r.text, err = os.ReadFile(w.File); err == nil && len(r.text) == 0 {
			err = text.Hint(fmt.Errorf("%s cannot be read a second time", w.File), "save it to a file, or give it on standard input as -")
		}
	}
	return planned, err
}

// chooseWorkload sets --workload. Left alone, the plan would prefer the workload
// that has probes, and init is for the one that has none.
func (r *run) chooseWorkload(all []*manifest.Workload) error {
	flags := r.cmd.Flags()
	if r.name != "" {
		return flags.Set("workload", r.name)
	}
	if flags.Changed("workload") || len(all) < 2 {
		return nil
	}
	var names, unprobed []string
	for _, w := range all {
		name := w.Kind + "/" + w.Name
		names = append(names, name)
		probed := slices.ContainsFunc(w.Pod.Spec.Containers, func(c corev1.Container) bool {
			return cmp.Or(c.StartupProbe, c.LivenessProbe, c.ReadinessProbe) != nil
		})
		if !probed && w.Pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
			unprobed = append(unprobed, name)
		}
	}
	if len(unprobed) == 1 {
		r.streams.Note("choosing %s, the only one of %d workloads that needs probes and has none", unprobed[0], len(all))
		return flags.Set("workload", unprobed[0])
	} else if len(unprobed) > 1 {
		names = unprobed
	}
	return text.Hint(fmt.Errorf("the input has %d workloads, and none was chosen", len(all)), "choose with --name: %s", text.Shorten(text.List(names), 400))
}
