//go:build unix

package podflags

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/node/docker"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// A Run is a plan, the input that it came from, and the way to start it.
type Run struct {
	*plan.Plan
	Input *source.Input

	flags   *Flags
	command []string
	compose *compose.File
	streams *cli.Streams
	notes   *notes
}

// Plan reads the input that args name, and applies the flags to it. It prints
// the plan's notes and warnings, and makes streams hide the input's secrets.
func (f *Flags) Plan(cmd *cobra.Command, args []string, streams *cli.Streams) (*Run, error) {
	files, command := cli.SplitAtDash(cmd, args)
	if len(files) == 0 {
		return nil, text.Hint(errors.New("no manifest was given"), "name a file, a folder, or - for standard input: %s deploy.yaml", cmd.CommandPath())
	}
	options, err := f.options(cmd, command)
	_, versionErr := f.input.KubeVersion(streams)
	if err := errors.Join(err, versionErr); err != nil {
		return nil, err
	}
	in := f.input.Load(cmd.Context(), files, streams)
	if len(f.workloads) > 0 && len(in.Workloads) > 0 {
		if n := in.DropUnrelated(); n > 0 {
			streams.Note("%s of the input could not be rendered; sonde lint says why", text.Count(n, "other part"))
		}
	}
	return f.plan(cmd.Context(), in, files, options, streams)
}

// PlanInput is Plan for an input that the caller has read or made.
func (f *Flags) PlanInput(cmd *cobra.Command, in *source.Input, files, command []string, streams *cli.Streams) (*Run, error) {
	options, err := f.options(cmd, command)
	if err != nil {
		return nil, err
	}
	return f.plan(cmd.Context(), in, files, options, streams)
}

func (f *Flags) options(cmd *cobra.Command, command []string) (plan.Options, error) {
	mode, modeErr := f.mode(cmd, command)
	overrides, envErr := f.variables()
	image, imageErr := f.image.options()
	if err := errors.Join(modeErr, envErr, imageErr, f.checkAttach()); err != nil {
		return plan.Options{}, err
	}
	for name, path := range image.Volumes {
		if path != "" && f.namespace != "" {
			return plan.Options{}, text.Hint(fmt.Errorf("--volume %s=%s cannot copy files into a cluster", name, path),
				"put them in a ConfigMap of the input, or leave the volume empty with --volume %s=", name)
		}
	}
	options := plan.Options{
		Mode: mode, Namespace: f.namespace, Command: command, Attach: f.attach, Local: f.local,
		Workloads: f.workloads, All: f.all, Except: f.except, Together: f.together, Each: f.each,
		Container: f.container, Skip: f.skipped, Images: f.images, Ports: f.ports, Volumes: slices.Sorted(maps.Keys(image.Volumes)),
		AllowHosts: f.allowHosts, Gates: f.gates, Overrides: overrides,
		With: f.dependencies.with, Without: f.dependencies.without, External: f.dependencies.external, JoinsNetwork: image.Network != "",
		AllowNetwork: image.AllowNetwork, AllowPrivileged: image.AllowPrivileged,
	}
	for _, host := range image.Hosts {
		options.AddedHosts = append(options.AddedHosts, host.Name)
	}
	return options, nil
}

func (f *Flags) plan(ctx context.Context, in *source.Input, files []string, options plan.Options, streams *cli.Streams) (*Run, error) {
	composeFile, services, err := f.dependencies.readCompose(ctx)
	if err != nil {
		return nil, err
	}
	options.Compose, options.ComposeApp, options.Scope = services, f.dependencies.composeApp, in.Scope
	options.Versions = in.KubeVersions
	p, err := plan.New(in.Set, files, options)
	if p != nil {
		streams.Redactor = redactor(p)
		for _, note := range p.Notes {
			streams.Note("%s", note)
		}
		for _, warning := range p.Warnings {
			streams.Warn(warning.Error(), warning.Hint)
		}
	}
	if err != nil {
		return nil, err
	}
	if len(options.AddedHosts) > 0 && !options.AllowNetwork && !options.JoinsNetwork {
		streams.Note("the addresses of --add-host are outside the run; " +
			"to reach one, use --dependency NAME=HOST:PORT, or add --allow-network")
	}
	if f.together && len(p.Specs) > 1 && len(f.image.ports) > 0 {
		return nil, text.Hint(fmt.Errorf("--publish needs a single pod, but %d would run", len(p.Specs)),
			"choose one with --workload, and start the others with --with")
	}
	if f.each && p.Mode == plan.Images && f.namespace == "" {
		image, _ := f.image.options() // its errors have ended the command before
		for _, spec := range p.Specs {
			if len(spec.Workload.Problems) == 0 {
				p.Block(spec, docker.Review(spec, image))
			}
		}
	}
	return &Run{
		Plan: p, Input: in, flags: f, compose: composeFile, command: options.Command,
		streams: streams, notes: &notes{streams: streams, shown: map[string]bool{}},
	}, nil
}

// redactor hides the secrets of the pods under test and of their dependencies.
func redactor(p *plan.Plan) *redact.Redactor {
	specs := slices.Clone(p.Specs)
	for _, d := range p.Dependencies {
		if d.Spec != nil {
			specs = append(specs, d.Spec)
		}
	}
	return secrets.Redactor(specs...)
}

func (f *Flags) checkAttach() error {
	f.attach = strings.TrimSuffix(strings.TrimPrefix(f.attach, "["), "]")
	if _, err := netip.ParseAddr(f.attach); err == nil || !strings.ContainsAny(f.attach, ":/ ") {
		return nil
	}
	hint := "give a name or an address alone, such as localhost; ports come from the manifest"
	if _, port, err := net.SplitHostPort(f.attach); err == nil && !strings.Contains(port, "/") {
		hint += ", or from --port MANIFEST=" + port
	}
	return text.Hint(fmt.Errorf("--attach %q is not a host", f.attach), "%s", hint)
}
