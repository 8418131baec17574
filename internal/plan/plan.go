// Package plan decides what to run: which workloads, with which overrides, and
// what to refuse. It has no flags, and prints nothing.
package plan

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// Mode is where the app runs.
type Mode uint8

// The modes.
const (
	Images   Mode = iota // in its images
	Command              // as the user's command, on this host
	Local                // as its own commands, on this host
	Attached             // wherever it already does
)

// Options are the user's choices. Errors name the flags that set them.
type Options struct {
	Mode Mode
	// Local lets the manifest's exec probes and hooks run on this host.
	Local bool
	// Workload and Container choose by name. They may be empty.
	Workload, Container string
	// Skip names containers to leave out. Images holds [CONTAINER=]REF, and Ports
	// holds MANIFEST=ACTUAL.
	Skip, Images, Ports []string
	// AllowHosts are the hosts other than the pod that probes may dial.
	AllowHosts []string
	Gates      map[string]string
	Overrides  []manifest.Variable
}

// A Plan is what will run. Nothing has started yet.
type Plan struct {
	Mode Mode
	// Specs holds one pod, or with --attach any number.
	Specs []*podspec.Spec
	// Notes and Warnings are what the user should know before the run.
	Notes    []string
	Warnings []*manifest.Error

	options  Options
	gatesOff map[string]bool
	warned   map[string]bool
}

// New applies the options to the input, which was read from files. It returns
// every error that it finds. With an error, a Plan that is not nil has only its
// notes and warnings.
func New(set *manifest.Set, files []string, options Options) (*Plan, error) {
	gatesOff, gateErr := parseGates(options.Gates)
	ports, portErr := parsePorts(options.Ports)
	if err := errors.Join(gateErr, portErr, text.Join(set.Errors)); err != nil {
		return nil, err
	}
	p := &Plan{Mode: options.Mode, options: options, gatesOff: gatesOff, warned: map[string]bool{}}
	workloads, err := p.choose(set, files)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, w := range workloads {
		if len(w.Problems) > 0 {
			errs = append(errs, text.Join(w.Problems))
			continue
		}
		completeKnative(w)
		spec := &podspec.Spec{Pod: w.Pod, Workload: w, Set: set, Overrides: options.Overrides}
		if p.Mode != Attached { // which drops no container, edits no file, and may have thousands of pods
			spec.Pod = w.Pod.DeepCopy()
		}
		spec.Pod.UID = uuid.NewUUID()
		p.Specs = append(p.Specs, spec)
		errs = append(errs, p.prepare(spec, ports))
	}
	if err := errors.Join(errs...); err != nil {
		return p, err
	}
	return p, ports.unused()
}

func (p *Plan) prepare(spec *podspec.Spec, ports *portMap) error {
	if err := errors.Join(p.keepOneContainer(spec), p.skipContainers(spec), p.setImages(spec)); err != nil {
		return err
	}
	var errs []error
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		ports.apply(c)
		p.applyGates(spec, c)
		errs = append(errs, p.guard(spec, c))
	}
	for _, warning := range spec.Workload.Warnings {
		p.Warnings = append(p.Warnings, warning)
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
		p.Warnings = append(p.Warnings, warning)
	}
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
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
