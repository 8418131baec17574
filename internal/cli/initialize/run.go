//go:build unix

package initialize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/generate"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A run is one run of the command.
type run struct {
	options
	cmd     *cobra.Command
	streams *cli.Streams
	command []string

	// app is nil if the user gave a manifest.
	app *generate.App
	// text is the manifest without the new probes.
	text []byte
	// container is the one that gets the probes.
	container string
}

func (r *run) run(args []string) error {
	if dirs := r.projectFolders(args); dirs != nil {
		return r.writeProject(dirs)
	}
	// To podflags, -c only says which container a command replaces.
	chosen := r.cmd.Flag("container")
	chosen.Changed = chosen.Changed && r.cmd.ArgsLenAtDash() >= 0
	planned, err := r.read(args)
	if err != nil {
		return err
	}
	if r.container, err = chooseContainer(planned.Specs[0], chosen.Value.String()); err != nil {
		return err
	}
	ctx, _, release := podflags.Interruptible(r.cmd.Context())
	defer release()
	findings, err := r.discover(ctx, planned)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	if r.app != nil {
		if r.text, err = r.app.Manifest(findings.Ports); err != nil {
			return err
		}
		if planned, err = r.plan(manifest.Parse(r.app.Name+".yaml", r.text), quiet()); err != nil {
			return err
		}
	}
	return r.proveAndPrint(ctx, planned, findings)
}

// quiet returns streams for a second plan, whose notes the user has already seen.
func quiet() *cli.Streams { return &cli.Streams{Out: io.Discard, Err: io.Discard} }

// chooseContainer returns the named container, or else the only one that lacks a probe.
func chooseContainer(spec *podspec.Spec, name string) (string, error) {
	var all, lacking []string
	for _, c := range spec.Pod.Spec.Containers {
		all = append(all, c.Name)
		if (name == "" || name == c.Name) && (c.StartupProbe == nil || c.LivenessProbe == nil || c.ReadinessProbe == nil) {
			lacking = append(lacking, c.Name)
		}
	}
	at := manifest.Path{}.Key("containers")
	switch {
	case name != "" && !slices.Contains(all, name):
		return "", spec.Errorf(at, "the pod has "+text.QuotedList(all), "no container is named %q", name)
	case len(lacking) == 0:
		return "", spec.Errorf(at, "to check and improve them, run sonde test --fix", "all three probes are already there")
	case len(lacking) > 1:
		return "", spec.Errorf(at, "choose one with -c: "+text.QuotedList(lacking), "%d containers lack probes", len(lacking))
	}
	return lacking[0], nil
}

func (r *run) discover(ctx context.Context, planned *podflags.Run) (f *discover.Findings, err error) {
	spec := planned.Specs[0]
	started, err := planned.Start(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, started.Close()) }()
	pod, err := started.NewPod(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, pod.Close()) }()

	options := discover.Options{
		Container: r.container, StartLimit: r.startLimit, Dependencies: started.Dependencies(spec),
		Progress: func(news string) { r.streams.Note("%s", news) },
	}
	options.SetFault = func(kind node.FaultKind) (err error) {
		for _, name := range options.Dependencies {
			err = errors.Join(err, pod.SetFault(ctx, name, node.Fault{Kind: kind}))
		}
		return err
	}
	options.Healthcheck, options.DeclaredPorts = r.declared(spec, pod.Sandbox)
	if f, err = discover.Run(ctx, pod, spec, options); err != nil {
		return nil, errors.Join(err, started.MissingDependency(spec))
	}
	for _, port := range f.Ports {
		if port.CatchAll {
			r.streams.Note("port %d passes a probe on any path, even one that does not exist", port.Number)
		}
	}
	for _, c := range f.Checks {
		if c.Failure != "" {
			r.streams.Warn(fmt.Sprintf("%s never passed: %s", c, c.Failure), "")
		}
	}
	return f, nil
}

// declared returns the health check and the ports that the user's file names, or
// else those of the image.
func (r *run) declared(spec *podspec.Spec, sandbox node.Sandbox) (check discover.Healthcheck, ports []int32) {
	if r.app != nil {
		check, ports = r.app.Healthcheck, r.app.Ports
	}
	for _, port := range podspec.Container(&spec.Pod.Spec, r.container).Ports {
		if port.Protocol == corev1.ProtocolTCP {
			ports = append(ports, port.ContainerPort)
		}
	}
	images, ok := sandbox.(node.ImageReader)
	if !ok {
		check.NoCommand = true
		return check, ports
	}
	image := images.ImageConfig(r.container)
	if len(check.Test) == 0 {
		check = discover.Healthcheck{Source: "the image's HEALTHCHECK", Test: image.Healthcheck}
	}
	if len(ports) == 0 {
		ports = image.ExposedPorts
	}
	return check, ports
}

// print writes the manifest, and says what it could not hold.
func (r *run) print(spec *podspec.Spec, f *discover.Findings) error {
	written, uncommented, err := generate.Write(r.text, spec.Workload, generate.Probes(spec, r.container, f))
	if err != nil {
		return err
	}
	for _, a := range uncommented {
		r.streams.Note("%s: %s", a.Path, strings.Join(a.Evidence, " "))
	}
	if f.Liveness() == nil {
		r.streams.Warn("there is no liveness or startup probe, because every check failed without "+text.List(f.Dependencies), "add a check that needs no dependency")
	}
	if r.app != nil && len(spec.Overrides) > 0 {
		r.streams.Note("the variables from --env and --env-file are not in the manifest; add those that the app needs in a cluster")
	}
	if r.app != nil && len(r.app.SecretEnv) > 0 {
		r.streams.Warn("the output has a Secret with values from the Compose file", "keep that object out of version control")
	}
	_, err = r.streams.Out.Write(written)
	return err
}
