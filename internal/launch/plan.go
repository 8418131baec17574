//go:build unix

package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/host"
	"github.com/sonde/sonde/internal/sandbox"
	"github.com/sonde/sonde/manifest"
)

// A Plan is what will run. Nothing has started yet.
type Plan struct {
	Mode Mode
	// Specs holds one pod, or with --attach any number.
	Specs []*sandbox.Spec

	flags   *Flags
	command []string
	streams *cli.Streams
	warned  map[string]bool
}

// Plan reads the input that args name, and applies the flags to it. It prints
// what the user should know, and returns every fault that it finds.
func (f *Flags) Plan(cmd *cobra.Command, args []string, streams *cli.Streams) (*Plan, error) {
	files, command := cli.SplitAtDash(cmd, args)
	if len(files) == 0 {
		return nil, cli.Hint(errors.New("no manifest was given"), "name a file, a folder, or - for standard input: %s deploy.yaml", cmd.CommandPath())
	}
	mode, modeErr := f.mode(cmd, command)
	overrides, envErr := f.variables()
	gates, gateErr := parseGates(f.gates)
	ports, portErr := parsePorts(f.ports)
	if err := errors.Join(modeErr, envErr, gateErr, portErr, f.checkAttach()); err != nil {
		return nil, err
	}
	set := manifest.Load(files, streams.In)
	if len(set.Errors) > 0 {
		return nil, cli.Join(set.Errors)
	}
	p := &Plan{Mode: mode, flags: f, command: command, streams: streams, warned: map[string]bool{}}
	workloads, err := p.choose(set, files)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, w := range workloads {
		if len(w.Problems) > 0 {
			errs = append(errs, cli.Join(w.Problems))
			continue
		}
		completeKnative(w)
		spec := &sandbox.Spec{Pod: w.Pod, Workload: w, Set: set, Overrides: overrides}
		if mode != Attached { // which drops no container, edits no file, and may have thousands of pods
			spec.Pod = w.Pod.DeepCopy()
		}
		spec.Pod.UID = uuid.NewUUID()
		p.Specs = append(p.Specs, spec)
		errs = append(errs, p.prepare(spec, gates, ports))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return p, ports.unused()
}

func (p *Plan) prepare(spec *sandbox.Spec, gates gates, ports *portMap) error {
	if err := errors.Join(p.keepOneContainer(spec), p.skipContainers(spec), p.setImages(spec)); err != nil {
		return err
	}
	var errs []error
	for _, c := range sandbox.Containers(&spec.Pod.Spec) {
		ports.apply(c)
		p.applyGates(spec, c, gates)
		errs = append(errs, p.guard(spec, c))
	}
	for _, warning := range spec.Workload.Warnings {
		p.streams.Warn(warning.Error(), warning.Hint)
	}
	if len(spec.Pod.Spec.ReadinessGates) > 0 {
		p.warnOnce("gates", spec.Errorf(manifest.Path{}.Key("readinessGates"),
			"in a cluster the pod also waits for a controller to set them", "readiness gates are not evaluated"))
	}
	return errors.Join(errs...)
}

// warnOnce keeps a thousand like pods from giving a thousand like warnings.
func (p *Plan) warnOnce(topic string, warning *manifest.Error) {
	if !p.warned[topic] {
		p.warned[topic] = true
		p.streams.Warn(warning.Error(), warning.Hint)
	}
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
	return cli.Hint(fmt.Errorf("--attach %q is not a host", f.attach), "%s", hint)
}

// Open returns the place where the pod runs. The caller closes it.
func (p *Plan) Open(ctx context.Context, spec *sandbox.Spec) (sandbox.Sandbox, error) {
	switch p.Mode {
	case Images:
		return p.flags.image.open(ctx, p.streams, spec)
	case Attached:
		return host.Attach(spec, p.flags.attach), nil
	default:
		box, err := host.Open(ctx, spec, host.Options{Command: p.command, IP: p.flags.podIP})
		if err != nil {
			return nil, err
		}
		return box, nil
	}
}

// Where says in a few words where the app runs.
func (p *Plan) Where() string {
	switch p.Mode {
	case Images:
		return "from its images"
	case Attached:
		return "already running"
	default:
		return "on this host, without its image, volumes or limits"
	}
}
