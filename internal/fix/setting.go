package fix

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// A setting gives one field of the pod spec a value. Edits and patches are all
// made from a fix's settings.
type setting struct {
	// path leads from the pod spec to the field, or from the workload's spec for a strategy.
	path manifest.Path
	// value is an int32, a *corev1.LifecycleHandler or an addedProbe.
	value any
}

// An addedProbe is a probe as it is to be written: with the manifest's own
// ports, and without defaults.
type addedProbe struct {
	container string
	handler   *corev1.ProbeHandler
	// copyOf leads from the pod spec to the same handler in another probe, or is nil.
	copyOf manifest.Path
	fields object
	// replaces, if not "", is the key of the handler that the probe has now. Its other fields stay.
	replaces string
}

// The keys of a workload's spec that hold its strategy.
const (
	deploymentStrategy = "strategy"
	updateStrategy     = "updateStrategy"
)

func inStrategy(path manifest.Path) bool {
	return len(path) > 0 && (path[0].Key == deploymentStrategy || path[0].Key == updateStrategy)
}

// locate turns the path of a setting into one from the root of the workload's document.
func locate(w *manifest.Workload, path manifest.Path) manifest.Path {
	if inStrategy(path) {
		return w.Path[:len(w.Path)-2].Join(path) // the pod spec is at template.spec
	}
	return w.Locate(path)
}

func (p addedProbe) MarshalJSON() ([]byte, error) {
	key, action := actionOf(p.handler)
	return p.with(key, action).MarshalJSON()
}

func (p addedProbe) with(key string, action any) object {
	return append(object{{key, action}}, p.fields...)
}

var probeKinds = []health.Kind{health.Liveness, health.Readiness, health.Startup}

func (f *Fix) settings() (all []setting) {
	for _, cf := range f.containers {
		at := f.spec.Path(cf.name)
		if cf.liveness != nil {
			p := f.addedProbe(cf, health.Liveness, cf.liveness)
			p.fields, p.replaces = nil, actionKey(&podspec.Container(&f.spec.Pod.Spec, cf.name).LivenessProbe.ProbeHandler)
			all = append(all, setting{at.Key(probeKey(health.Liveness)), p})
		}
		for _, kind := range probeKinds {
			if cf.newProbes[kind] != nil {
				all = append(all, setting{at.Key(probeKey(kind)), f.addedProbe(cf, kind, cf.newProbes[kind])})
			}
		}
		for _, change := range cf.changes {
			if cf.newProbes[change.Probe] == nil {
				all = append(all, setting{at.Key(probeKey(change.Probe), string(change.Field)), change.To})
			}
		}
		if cf.preStopSleep > 0 {
			all = append(all, setting{at.Key("lifecycle", "preStop"), f.sleep(cf.preStopSleep)})
		}
	}
	if f.podGrace > 0 {
		all = append(all, setting{manifest.Path{}.Key(string(Grace)), f.podGrace})
	}
	if f.rolling != nil {
		at := manifest.Path{}.Key(updateStrategy, "rollingUpdate")
		if f.spec.Workload.Kind == "Deployment" {
			at[0].Key = deploymentStrategy
		}
		if f.rolling.MaxSurge > 0 {
			all = append(all, setting{at.Key("maxSurge"), f.rolling.MaxSurge})
		}
		all = append(all, setting{at.Key("maxUnavailable"), f.rolling.MaxUnavailable})
	}
	return all
}

// graceFirst orders settings that are made one at a time. A preStop sleep is
// rejected while it is longer than the pod's grace period.
func graceFirst(settings []setting) []setting {
	slices.SortStableFunc(settings, func(a, b setting) int { return min(len(a.path), 2) - min(len(b.path), 2) })
	return settings
}

func (f *Fix) addedProbe(cf *containerFix, kind health.Kind, handler *corev1.ProbeHandler) addedProbe {
	running := podspec.Container(&f.spec.Pod.Spec, cf.name)
	written := podspec.Container(&f.spec.Workload.Pod.Spec, cf.name)
	p := addedProbe{container: cf.name, handler: handler.DeepCopy()}
	i := slices.IndexFunc(probeKinds, func(other health.Kind) bool {
		probe := manifest.ProbeOf(running, other)
		return probe != nil && other != kind && reflect.DeepEqual(&probe.ProbeHandler, p.handler)
	})
	if i >= 0 {
		p.handler = manifest.ProbeOf(written, probeKinds[i]).ProbeHandler.DeepCopy()
		// Knative fills in a missing port for some probes only, so the port is written out.
		if key := actionKey(p.handler); !f.spec.Workload.Knative() || p.handler.Exec != nil {
			p.copyOf = f.spec.Path(cf.name).Key(probeKey(probeKinds[i]), key)
		}
	} else {
		restorePort(p.handler, running, written)
	}
	if get := p.handler.HTTPGet; get != nil && get.Scheme == corev1.URISchemeHTTP {
		get.Scheme = ""
	}
	for _, change := range cf.changes {
		if change.Probe == kind {
			p.fields = append(p.fields, member{string(change.Field), change.To})
		}
	}
	return p
}

// restorePort undoes --port in a handler, by comparing the container as it runs
// with the container as it is written.
func restorePort(h *corev1.ProbeHandler, running, written *corev1.Container) {
	original := map[int32]int32{}
	for i := range min(len(running.Ports), len(written.Ports)) {
		original[running.Ports[i].ContainerPort] = written.Ports[i].ContainerPort
	}
	for _, kind := range probeKinds {
		if now, was := manifest.ProbeOf(running, kind), manifest.ProbeOf(written, kind); now != nil && was != nil {
			if from, to := portNumber(&now.ProbeHandler), portNumber(&was.ProbeHandler); from != nil && to != nil {
				original[*from] = *to
			}
		}
	}
	if port := portNumber(h); port != nil && original[*port] != 0 {
		*port = original[*port]
	}
}

// portNumber returns the handler's port, or nil if it has none or a named one.
func portNumber(h *corev1.ProbeHandler) *int32 {
	switch {
	case h.HTTPGet != nil && h.HTTPGet.Port.Type == intstr.Int:
		return &h.HTTPGet.Port.IntVal
	case h.TCPSocket != nil && h.TCPSocket.Port.Type == intstr.Int:
		return &h.TCPSocket.Port.IntVal
	case h.GRPC != nil:
		return &h.GRPC.Port
	}
	return nil
}

func probeKey(kind health.Kind) string { return kind.String() + "Probe" }

// probeKindOf returns the kind of the probe that a path in the pod spec leads to or into.
func probeKindOf(path manifest.Path) (health.Kind, bool) {
	for _, kind := range probeKinds {
		if len(path) > 2 && path[2].Key == probeKey(kind) {
			return kind, true
		}
	}
	return 0, false
}

func actionKey(h *corev1.ProbeHandler) string {
	key, _ := actionOf(h)
	return key
}

// actionOf returns the handler's one key, and the value of that key.
func actionOf(h *corev1.ProbeHandler) (key string, action any) {
	switch {
	case h.Exec != nil:
		return "exec", h.Exec
	case h.HTTPGet != nil:
		return "httpGet", h.HTTPGet
	case h.TCPSocket != nil:
		return "tcpSocket", h.TCPSocket
	case h.GRPC.Service == nil || *h.GRPC.Service == "": // which GRPCAction would write as null or ""
		return "grpc", object{{"port", h.GRPC.Port}}
	}
	return "grpc", h.GRPC
}

// write makes the setting in the file that holds the workload.
func (s setting) write(file *edit.File, w *manifest.Workload) error {
	probe, ok := s.value.(addedProbe)
	if !ok {
		return file.Set(w.Document, locate(w, s.path), s.value)
	}
	key, action := actionOf(probe.handler)
	if probe.copyOf != nil {
		// The handler is copied as the user wrote it, with no field that a default filled in.
		if written := file.Get(w.Document, w.Locate(probe.copyOf)); written != nil {
			action = written
		}
	}
	at := w.Locate(s.path)
	if probe.replaces == "" {
		return file.SetBefore(w.Document, at, probe.with(key, action), s.nextKey())
	}
	err := file.SetBefore(w.Document, at.Key(key), action, probe.replaces)
	if err != nil || key == probe.replaces {
		return err
	}
	return file.Delete(w.Document, at.Key(probe.replaces))
}

// nextKey returns the key above which the setting's own reads best, or "".
func (s setting) nextKey() string {
	if s.path.LastKey() == probeKey(health.Startup) {
		return probeKey(health.Liveness)
	}
	return ""
}

// An object is a JSON object that keeps the order of its keys.
type object []member

type member struct {
	key   string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(o))
	for i, m := range o {
		pair, err := json.Marshal(map[string]any{m.key: m.value})
		if err != nil {
			return nil, err
		}
		members[i] = pair[1 : len(pair)-1]
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}
