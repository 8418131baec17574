package why

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/manifest"
)

// commands writes the shell commands that a finding offers.
type commands struct {
	snapshot *kube.Snapshot
	config   kube.Config
}

func (c *commands) kubectl(verb, what, namespace string) string {
	command := fmt.Sprintf("kubectl %s %s -n %s", verb, shellword.Quote(what), shellword.Quote(namespace))
	if c.config.Context != "" {
		command += " --context " + shellword.Quote(c.config.Context)
	}
	if c.config.Kubeconfig != "" {
		command += " --kubeconfig " + shellword.Quote(c.config.Kubeconfig)
	}
	if c.config.As != "" {
		command += " --as " + shellword.Quote(c.config.As)
	}
	for _, group := range c.config.AsGroups {
		command += " --as-group " + shellword.Quote(group)
	}
	return command
}

// holder returns the highest of the owners that is known to hold a pod spec.
func holder(owners []kube.Ref) kube.Ref {
	for _, ref := range slices.Backward(owners) {
		if ref.BuiltIn() {
			return ref
		}
	}
	return owners[0]
}

// test passes the namespace's other workloads too, so that sonde test can start
// those that this one depends on. It passes no Secret: with the cluster's passwords,
// a copy of the app could write to the cluster's databases.
func (c *commands) test(workload kube.Ref, drills string) string {
	if drills == "" {
		return ""
	}
	kinds := []string{"deploy", "sts", "svc", "cm"}
	if !slices.Contains(kinds, workload.ShortKind()) {
		kinds = slices.Insert(kinds, 0, workload.ShortKind())
	}
	return fmt.Sprintf("%s -o yaml | sonde test - --workload %s --drills %s",
		c.kubectl("get", strings.Join(kinds, ","), workload.Namespace), shellword.Quote(workload.String()), drills)
}

// drills returns the value of --drills that would have caught the trouble, and a --watch if it
// shows only after a while. No drill catches what comes from the node, the scheduler or a quota.
func (t *trouble) drills() string {
	const defaultWatch, longestWatch = 20 * time.Second, 30 * time.Minute
	c, p := t.container, t.probe
	if c == nil {
		return ""
	}
	drills, showsAfter := "start", time.Duration(0)
	if p != nil && p.symptom == timedOut {
		drills += ",latency"
	}
	switch end := c.lastEnd(); {
	case p != nil && p.effect == neverFires && p.kind == health.Liveness:
		drills += ",hang"
	case p != nil && p.effect == flaps:
		showsAfter = flapQuiet / 2
	case p != nil && p.effect == becameUnready:
		showsAfter = c.runningFor() - p.lasted
	case end != nil && (p == nil || !p.neverPassed):
		showsAfter = lifetime(end)
	}
	if showsAfter > defaultWatch/2 && showsAfter < longestWatch/2 {
		drills += fmt.Sprintf(" --watch %dm", (2*showsAfter+time.Minute-1)/time.Minute)
	}
	return drills
}

// patch turns the suggestion into a patch of the top owner, where one would last.
func (c *commands) patch(s *fix.Suggestion, t *trouble, owners []kube.Ref) *Suggestion {
	if s == nil {
		return nil
	}
	target := top(owners)
	suggestion := &Suggestion{Suggestion: s}
	if !target.BuiltIn() {
		s.Summary += fmt.Sprintf("; set that in the %s, since its controller would undo a patch", target.Kind)
		return suggestion
	}
	w, set := c.template(target, t.pod)
	if w == nil {
		return suggestion
	}
	if !sameTimings(podspec.Container(&w.Pod.Spec, s.Container), t.container.spec) {
		s.Summary += fmt.Sprintf("; there is no patch, because this pod's probes are not those of the %s's template, which has changed or was rewritten by a webhook", target.Kind)
		return suggestion
	}
	f := fix.New(&podspec.Spec{Pod: w.Pod, Workload: w, Set: set})
	f.Add(s)
	suggestion.Patch = f.Patch()
	if target.Kind == "Pod" || target.Kind == "Job" {
		s.Summary += fmt.Sprintf("; the probes of a %s cannot be changed, so patch its manifest and create it again", target.Kind)
		return suggestion
	}
	if compact, err := yaml.YAMLToJSON([]byte(suggestion.Patch.Text)); err == nil {
		suggestion.Command = fmt.Sprintf("%s --type %s -p %s", c.kubectl("patch", target.String(), target.Namespace), suggestion.Patch.Type, shellword.Quote(string(compact)))
	}
	if target.Kind == "StatefulSet" {
		s.Summary += "; then delete the failing pods, which a StatefulSet does not replace while they are unready"
	}
	return suggestion
}

// template returns a built-in object as a workload, or nil. If the object has not
// been read, the pod's spec stands in for its template.
func (c *commands) template(ref kube.Ref, pod *corev1.Pod) (*manifest.Workload, *manifest.Set) {
	set := manifest.Parse(ref.String(), c.manifest(ref, pod))
	if len(set.Workloads) != 1 {
		return nil, nil
	}
	return set.Workloads[0], set
}

func (c *commands) manifest(ref kube.Ref, pod *corev1.Pod) []byte {
	if controller := c.snapshot.Controller(ref); controller != nil && controller.JSON != nil {
		return controller.JSON
	}
	if pod == nil {
		return nil
	}
	var spec any = pod.Spec
	if ref.Kind != "Pod" {
		spec = map[string]any{"template": map[string]any{"spec": spec}}
	}
	if ref.Kind == "CronJob" {
		spec = map[string]any{"jobTemplate": map[string]any{"spec": spec}}
	}
	data, _ := json.Marshal(map[string]any{ // what was decoded from JSON can be encoded
		"apiVersion": ref.APIVersion(), "kind": ref.Kind, "metadata": map[string]string{"name": ref.Name, "namespace": ref.Namespace}, "spec": spec,
	})
	return data
}

// sameTimings reports whether the template's container has the same probes as the
// pod's, apart from their handlers, which a service mesh rewrites.
func sameTimings(template, actual *corev1.Container) bool {
	if template == nil {
		return false
	}
	timings := func(c *corev1.Container, kind health.Kind) (check health.Check) {
		if checks := manifest.Checks(c, manifest.Target{}); checks.Get(kind) != nil {
			check = *checks.Get(kind)
			check.Prober = nil
		}
		return check
	}
	return !slices.ContainsFunc(kinds(), func(kind health.Kind) bool { return timings(template, kind) != timings(actual, kind) })
}
