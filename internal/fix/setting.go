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
	// path leads from the pod spec to the field.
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
		for _, kind := range probeKinds {
			if cf.newProbes[kind] != nil {
				all = append(all, setting{at.Key(probeKey(kind)), f.addedProbe(cf, kind)})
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
	return all
}

// graceFirst orders settings that are made one at a time. A preStop sleep is
// rejected while it is longer than the pod's grace period.
func graceFirst(settings []setting) []setting {
	slices.SortStableFunc(settings, func(a, b setting) int { return min(len(a.path), 2) - min(len(b.path), 2) })
	return settings
}

func (f *Fix) addedProbe(cf *containerFix, kind health.Kind) addedProbe {
	running := podspec.Container(&f.spec.Pod.Spec, cf.name)
	written := podspec.Container(&f.spec.Workload.Pod.Spec, cf.name)
	p := addedProbe{container: cf.name, handler: cf.newProbes[kind].DeepCopy()}
	i := slices.IndexFunc(probeKinds, func(other health.Kind) bool {
		probe := manifest.ProbeOf(running, other)
		return probe != nil && other != kind && reflect.DeepEqual(&probe.ProbeHandler, p.handler)
	})
	if i >= 0 {
		p.handler = manifest.ProbeOf(written, probeKinds[i]).ProbeHandler.DeepCopy()
		// Knative fills in a missing port for some probes only, so the port is written out.
		if key, _ := actionOf(p.handler); !f.spec.Workload.Knative() || p.handler.Exec != nil {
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
		return file.Set(w.Document, w.Locate(s.path), s.value)
	}
	value := s.value
	if probe.copyOf != nil {
		// The handler is copied as the user wrote it, with no field that a default filled in.
		if action := file.Get(w.Document, w.Locate(probe.copyOf)); action != nil {
			value = probe.with(probe.copyOf.LastKey(), action)
		}
	}
	return file.SetBefore(w.Document, w.Locate(s.path), value, s.nextKey())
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
