// Package plan decides what to run: which workloads, with which overrides and
// dependencies, and what to refuse. It has no flags, and prints nothing.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/sonde/sonde/internal/kubeversion"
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
	Attached             // wherever it already runs
)

// Options are the user's choices. Errors name the flags that set them.
type Options struct {
	Mode Mode
	// Namespace is set if the images run in a cluster. The whole input is installed there.
	Namespace string
	// Scope returns the part of the input that a workload is deployed with, such as
	// its own overlay. If it is nil, that is the whole input.
	Scope func(*manifest.Workload) *manifest.Set
	// Versions returns those of Kubernetes that a workload is for. If it is nil, that is the newest.
	Versions func(*manifest.Workload) kubeversion.Range
	// Command is the user's command, in mode Command.
	Command []string
	// Attach is the host to probe, in mode Attached.
	Attach string
	// Local lets the manifest's exec probes, hooks and dependencies run on this host.
	Local bool

	// Workloads names the workloads under test. All chooses every workload that has
	// probes, or with Each runs for long, other than those that Except names.
	Workloads, Except []string
	All               bool
	// Together is true if the workloads run at the same time, one pod each, and
	// reach one another. Otherwise each is tested by itself.
	Together bool
	// Each is true if every workload gets a verdict of its own. Then none has to be named,
	// and what keeps one from running is among its [Plan.Obstacles], and is no error.
	Each bool

	// Container names the container that Command replaces. It may be empty.
	Container string
	// Skip names containers to leave out. Images holds [CONTAINER=]REF, and Ports
	// holds MANIFEST=ACTUAL. Volumes names the volumes that the user fills.
	Skip, Images, Ports, Volumes []string
	// AllowHosts are the hosts other than the pod that probes may dial.
	AllowHosts []string
	Gates      map[string]string
	Overrides  []manifest.Variable

	// With and Without name dependencies to start, and to leave out.
	With, Without []string
	// External holds NAME[:PORT]=HOST:PORT for dependencies that already run.
	External []string
	Compose  []ComposeService
	// ComposeApp names the Compose service that is the app itself. If it is empty,
	// that is the service with the name of a workload under test, if any.
	ComposeApp string
	// AddedHosts are the names that the user puts in the pod's /etc/hosts.
	AddedHosts []string
	// JoinsNetwork is true if the pod joins a network of the user's, which may
	// already have its dependencies.
	JoinsNetwork bool
	// AllowNetwork lets pods from images reach the network outside the run.
	AllowNetwork bool
	// AllowPrivileged lets them have power over the engine's host.
	AllowPrivileged bool
}

// A Plan is what will run. Nothing has started yet.
type Plan struct {
	Mode Mode
	// Specs holds the pods under test.
	Specs []*podspec.Spec
	// Dependencies are all that those pods need. [Plan.Links] says which pod needs which.
	Dependencies []*Dependency
	// Notes and Warnings are what the user should know before the run.
	Notes    []string
	Warnings []*manifest.Error

	options Options
	all     []*manifest.Workload // of the input
	gates   map[string]bool
	warned  map[string]bool
	links   map[podKey]Links
	// obstacles has an entry for each workload under test that cannot run.
	obstacles map[*manifest.Workload][]error
	untuned   map[*manifest.Workload]error
}

// New applies the options to the input, which was read from files. It returns
// every error that it finds. With an error, a Plan that is not nil has only its
// notes and warnings.
func New(set *manifest.Set, files []string, options Options) (*Plan, error) {
	gates, gateErr := parseGates(options.Gates)
	ports, portErr := parsePorts(options.Ports)
	if err := errors.Join(gateErr, portErr, text.Join(set.Errors)); err != nil {
		return nil, err
	}
	if options.Scope == nil {
		options.Scope = func(*manifest.Workload) *manifest.Set { return set }
	}
	if options.Versions == nil {
		options.Versions = func(*manifest.Workload) kubeversion.Range { return kubeversion.Range{} }
	}
	p := &Plan{Mode: options.Mode, options: options, all: set.Workloads, gates: gates, warned: map[string]bool{}}
	p.obstacles, p.untuned = map[*manifest.Workload][]error{}, map[*manifest.Workload]error{}
	workloads, err := p.choose(set, files)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, w := range workloads {
		if len(w.Problems) > 0 && !options.Each {
			errs = append(errs, text.Join(w.Problems))
		} else {
			p.Specs = append(p.Specs, p.specUnderTest(w))
		}
	}
	if len(p.Specs) == 0 {
		return p, errors.Join(errs...)
	}
	if err := p.changeContainers(); err != nil {
		return p, errors.Join(append(errs, err)...)
	}
	for _, spec := range p.Specs {
		if err := p.prepare(spec, ports); options.Each {
			p.Block(spec, cmp.Or(text.Join(spec.Workload.Problems), err))
		} else {
			errs = append(errs, err)
		}
	}
	for _, spec := range p.Specs {
		if p.inCluster() {
			p.Block(spec, p.reviewInstalled(spec))
		}
	}
	if err := errors.Join(append(errs, p.checkVolumes())...); err != nil {
		return p, err
	}
	if err := ports.unused(); err != nil || p.Mode == Attached {
		return p, err
	}
	return p, p.link(set)
}

func (p *Plan) specUnderTest(w *manifest.Workload) *podspec.Spec {
	if p.Mode == Attached { // no copy: nothing is left out or fixed, and there may be thousands of pods
		w.Pod.UID = uuid.NewUUID()
		return &podspec.Spec{
			Pod: w.Pod, Workload: w, Set: p.options.Scope(w), Versions: p.options.Versions(w), Overrides: p.options.Overrides,
		}
	}
	spec := p.newSpec(w)
	spec.Overrides = p.options.Overrides
	return spec
}

// newSpec returns a copy of the workload's pod. A StatefulSet's pod is its first
// one, with the host name and labels that the controller gives it.
func (p *Plan) newSpec(w *manifest.Workload) *podspec.Spec {
	pod := w.Pod.DeepCopy()
	pod.UID = uuid.NewUUID()
	if w.Kind == "StatefulSet" {
		ordinal := fmt.Sprint(w.Controller.FirstOrdinal)
		pod.Spec.Hostname, pod.Spec.Subdomain = w.Name+"-"+ordinal, w.Controller.ServiceName
		if pod.Labels == nil {
			pod.Labels = map[string]string{}
		}
		pod.Labels[podspec.StatefulPodLabel], pod.Labels["apps.kubernetes.io/pod-index"] = pod.Spec.Hostname, ordinal
	}
	return &podspec.Spec{Pod: pod, Workload: w, Set: p.options.Scope(w), Versions: p.options.Versions(w), Gates: p.gates}
}

func (p *Plan) underTest(w *manifest.Workload) bool {
	return slices.ContainsFunc(p.Specs, func(s *podspec.Spec) bool { return s.Workload == w })
}

func (p *Plan) prepare(spec *podspec.Spec, ports *portMap) error {
	p.skipNodeTuning(spec)
	var errs []error
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		ports.apply(c)
		dropped, err := p.applyGates(spec, c)
		for _, warning := range dropped {
			p.warnOnce(warning.Message, warning)
		}
		errs = append(errs, err, p.guard(spec, c))
	}
	p.Warnings = append(p.Warnings, spec.Workload.Warnings...)
	if len(spec.Pod.Spec.ReadinessGates) > 0 && !p.inCluster() {
		p.warnOnce("gates", spec.Errorf(manifest.Path{}.Key("readinessGates"),
			"in a cluster the pod also waits for a controller to set its readiness gates", "readiness gates are not evaluated"))
	}
	return errors.Join(errs...)
}

// checkVolumes refuses a --volume that no pod under test mounts.
func (p *Plan) checkVolumes() error {
	var errs []error
	for _, name := range p.options.Volumes {
		var mounted []string
		specs := p.Specs
		if p.inCluster() {
			specs = p.Installed(p.Specs[0].Set, p.Specs...)
		}
		for _, spec := range specs {
			for _, c := range podspec.Containers(&spec.Pod.Spec) {
				for _, m := range c.VolumeMounts {
					if !slices.Contains(mounted, m.Name) {
						mounted = append(mounted, m.Name)
					}
				}
			}
		}
		if !slices.Contains(mounted, name) {
			errs = append(errs, p.Specs[0].Errorf(manifest.Path{}.Key("volumes"),
				"it mounts "+cmp.Or(text.QuotedList(mounted), "none"), "--volume: the pod mounts no volume named %q", name))
		}
	}
	return errors.Join(errs...)
}

// warnOnce keeps only the first warning on a topic, since many pods may have the same fault.
func (p *Plan) warnOnce(topic string, warning *manifest.Error) {
	if !p.warned[topic] {
		p.warned[topic] = true
		p.Warnings = append(p.Warnings, warning)
	}
}

func (p *Plan) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// Where says in a few words where the app runs.
func (p *Plan) Where() string {
	switch p.Mode {
	case Images:
		if p.options.AllowNetwork {
			return "from its images, with the network open"
		}
		return "from its images"
	case Attached:
		return "already running"
	default:
		return "on this host, with the host's network, and without its image, volumes or limits"
	}
}
