// Package lint finds what is wrong with probes without running anything.
package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// IgnoreAnnotation lists the rules to switch off, on an object or its pod
// template. An entry is RULE, or CONTAINER/RULE for one container.
const IgnoreAnnotation = "sonde/ignore"

// Options narrow a run.
type Options struct {
	Disabled []*Rule
	// HideNotes counts notes without listing them, which saves finding their lines.
	HideNotes bool
}

// A Finding is one rule's complaint about one place.
type Finding struct {
	manifest.Position
	Workload      *manifest.Workload
	Container     string        // empty if it is about the pod
	Field         manifest.Path // in the pod spec
	Rule          *Rule
	Severity      Severity
	Message, Hint string
}

// A Report is the result of a run.
type Report struct {
	Set         *manifest.Set
	Containers  int // that have probes
	Probes      int
	Findings    []Finding // by workload, then by line
	HiddenNotes int
}

// Count returns the number of findings of one severity, hidden ones included.
func (r *Report) Count(severity Severity) (n int) {
	if severity == Note {
		n = r.HiddenNotes
	}
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// Run applies every rule to every workload.
func Run(set *manifest.Set, options Options) *Report {
	report := &Report{Set: set}
	around := newSurroundings(set)
	for _, w := range set.Workloads {
		first := len(report.Findings)
		p := &pod{Workload: w, spec: &w.Pod.Spec, report: report, options: options, around: around}
		p.check()
		slices.SortStableFunc(report.Findings[first:], func(a, b Finding) int {
			return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
		})
	}
	return report
}

// A pod is a workload under examination.
type pod struct {
	*manifest.Workload
	spec    *corev1.PodSpec
	report  *Report
	options Options
	around  *surroundings
	ignored []string
	// containers run beside each other: the regular ones and the sidecars.
	containers []*container
	// portOwners has the first container to declare each port number.
	portOwners map[int]string
}

type container struct {
	*corev1.Container
	pod      *pod
	at       manifest.Path
	plan     health.Plan
	forecast health.Forecast
	probes   map[health.Kind]*subject
}

// A subject is one probe.
type subject struct {
	*corev1.Probe
	container *container
	kind      health.Kind
	at        manifest.Path
}

var kinds = []health.Kind{health.Startup, health.Liveness, health.Readiness}

func (p *pod) check() {
	p.readIgnored()
	p.portOwners = map[int]string{}
	for i := range p.spec.InitContainers {
		c := &p.spec.InitContainers[i]
		p.add(c, manifest.Path{}.Key("initContainers").Index(i), manifest.IsSidecar(c))
	}
	for i := range p.spec.Containers {
		p.add(&p.spec.Containers[i], manifest.Path{}.Key("containers").Index(i), true)
	}
	p.checkProblems()
	p.checkCoverage()
	for _, c := range p.containers {
		for _, kind := range kinds {
			if s := c.probes[kind]; s != nil {
				s.checkHandler()
			}
		}
		c.checkTimings()
		c.checkPostStart()
	}
}

func (p *pod) add(spec *corev1.Container, at manifest.Path, probed bool) {
	c := &container{Container: spec, pod: p, at: at, probes: map[health.Kind]*subject{}}
	for _, kind := range kinds {
		if probe := manifest.ProbeOf(spec, kind); probe != nil {
			c.probes[kind] = &subject{probe, c, kind, at.Key(kind.String() + "Probe")}
		}
	}
	p.report.Probes += len(c.probes)
	p.report.Containers += min(len(c.probes), 1)
	if !probed {
		return
	}
	c.plan = manifest.Plan(p.spec, spec)
	c.forecast = c.plan.Forecast()
	p.containers = append(p.containers, c)
	for _, port := range spec.Ports {
		p.portOwners[int(port.ContainerPort)] = cmp.Or(p.portOwners[int(port.ContainerPort)], spec.Name)
	}
}

func (p *pod) readIgnored() {
	list := p.Annotations[IgnoreAnnotation] + "," + p.Pod.Annotations[IgnoreAnnotation]
	p.ignored = strings.Fields(strings.ReplaceAll(list, ",", " "))
	slices.Sort(p.ignored)
	p.ignored = slices.Compact(p.ignored)
	for _, entry := range p.ignored {
		if _, err := RuleNamed(entry[strings.LastIndexByte(entry, '/')+1:]); err != nil {
			p.flag(unknownRule, nil, fmt.Sprintf("the annotation %s switches nothing off: %v", IgnoreAnnotation, err), RulesHint)
		}
	}
}

// flag records a finding at a path in the pod spec.
func (p *pod) flag(rule *Rule, at manifest.Path, message, hint string) {
	p.record(Finding{Rule: rule, Severity: rule.Severity, Field: at, Message: message, Hint: hint})
}

func (p *pod) record(f Finding) {
	f.Workload = p.Workload
	if c := p.containerAt(f.Field); c != nil {
		f.Container = c.Name
	}
	ignores := func(entry string) bool { _, found := slices.BinarySearch(p.ignored, entry); return found }
	switch {
	case slices.Contains(p.options.Disabled, f.Rule) || ignores(f.Rule.Name) || ignores(f.Container+"/"+f.Rule.Name):
		return
	case f.Severity == Note && p.options.HideNotes:
		p.report.HiddenNotes++
		return
	case f.Line == 0:
		f.Position = p.Position(f.Field)
	}
	p.report.Findings = append(p.report.Findings, f)
}

func (p *pod) containerAt(at manifest.Path) *corev1.Container {
	if len(at) < 2 || !at[1].InList {
		return nil
	}
	switch i := at[1].Index; at[0].Key {
	case "containers":
		return &p.spec.Containers[i]
	case "initContainers":
		return &p.spec.InitContainers[i]
	case "ephemeralContainers":
		return new(corev1.Container(p.spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	return nil
}

// flag records a finding whose message follows the probe's name.
func (s *subject) flag(rule *Rule, at manifest.Path, message, hint string) {
	s.container.pod.flag(rule, at, fmt.Sprintf("the %s probe %s", s.kind, message), hint)
}

// whenItErrs is the effect of a probe that cannot be run: the kubelet discards
// each attempt, and counts no failure.
func (s *subject) whenItErrs() string {
	switch s.kind {
	case health.Liveness:
		return "a hung container is never restarted"
	case health.Startup:
		return "the container never counts as started, and the pod is never Ready"
	default:
		return "the pod is never Ready"
	}
}

// whenItFails is the effect of a probe that fails every time.
func (s *subject) whenItFails() string {
	if s.kind == health.Readiness {
		return "the pod is never Ready"
	}
	return "the container is killed after every start"
}
