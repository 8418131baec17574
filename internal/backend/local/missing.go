//go:build unix

package local

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
)

// Missing returns what the pod lacks here, or nil. Of several, it is the surest.
func (p *runningPod) Missing() (surest *record.Missing) {
	var lookups []node.Lookup
	if isolated, ok := p.sandbox.Node.(node.Isolated); ok {
		lookups = isolated.Lookups()
	}
	spec := p.backend.spec
	all := []*record.Missing{missingAPI(spec, lookups, &p.apiErrors), missingPeers(spec, lookups), missingDNS(lookups),
		p.backend.place.Missing()}
	for _, m := range all {
		if m != nil && (surest == nil || m.Need > surest.Need) {
			surest = m
		}
	}
	return surest
}

// apiErrors looks in the pod's output for the errors that clients of the Kubernetes API
// print outside a cluster.
type apiErrors struct{ noToken, other atomic.Bool }

var apiError = sync.OnceValue(func() *regexp.Regexp {
	const absent, folder = `(no such file|not exist|not found|ENOENT)`, `/kubernetes.io/serviceaccount`
	return regexp.MustCompile(`(?i)unable to load in-cluster config|Service host/port is not set|Service token file|` +
		absent + `.*` + folder + `(/token)?|` + folder + `.*` + absent)
})

func (a *apiErrors) Write(output []byte) (int, error) {
	if bytes.Contains(output, []byte("ervice")) || bytes.Contains(output, []byte("in-cluster")) { // most output is neither
		for _, found := range apiError().FindAll(output, -1) {
			a.other.Store(true)
			if bytes.Contains(found, []byte("token")) {
				a.noToken.Store(true)
			}
		}
	}
	return len(output), nil
}

func missingAPI(spec *podspec.Spec, lookups []node.Lookup, printed *apiErrors) *record.Missing {
	if mounted := spec.Pod.Spec.AutomountServiceAccountToken; mounted != nil && !*mounted {
		return nil // a cluster gives it no token either
	}
	m := &record.Missing{
		Reason: drill.NeedsAPI, Need: record.Certain, Cause: "the app asks for the Kubernetes API, which does not run here",
		Hint: "test it in a cluster with --context NAME, or turn that part of the app off; " +
			"to judge the rest as it is, set " + node.APIHostVariable + " to nothing",
		Settings: []string{"env: {" + node.APIHostVariable + `: ""}`},
	}
	asked := slices.ContainsFunc(lookups, func(l node.Lookup) bool {
		return strings.HasPrefix(l.Name, "kubernetes.default")
	})
	turnedOff := slices.ContainsFunc(spec.Overrides, func(v manifest.Variable) bool {
		return v.Name == node.APIHostVariable
	})
	switch {
	case !asked && !printed.other.Load():
		return nil
	case turnedOff, !asked && !printed.noToken.Load():
		m.Need = record.Likely
	}
	return m
}

// missingPeers finds a member of a StatefulSet that looks for the others.
func missingPeers(spec *podspec.Spec, lookups []node.Lookup) *record.Missing {
	w, replicas := spec.Workload, workload.Replicas(spec.Set, spec.Workload)
	if w.Kind != "StatefulSet" || replicas < 2 || w.Controller.ServiceName == "" {
		return nil
	}
	ofPeers := func(host string) bool { return slices.Contains(strings.Split(host, "."), w.Controller.ServiceName) }
	named := func(s podspec.Setting) bool {
		return slices.ContainsFunc(s.HostRefs(), func(ref podspec.HostRef) bool {
			return ofPeers(ref.Host) && (ref.Host != w.Name || ref.Port != 0) // the bare word may be the app's name
		})
	}
	m := &record.Missing{
		Reason: drill.NeedsPeers, Need: record.Likely,
		Cause: fmt.Sprintf("the app looks for its peers, and only one of its %d replicas runs here", replicas),
		Hint: "test it in a cluster with --context NAME, or with the settings for one replica; " +
			"if it only needs longer, raise --start-limit",
	}
	if service := workload.PeerHidingService(spec.Set, w); service != nil {
		m.Hint = fmt.Sprintf("Service %q gives a pod its name only once it is Ready, so members that wait for one another "+
			"never start: set publishNotReadyAddresses on it; then %s", service.Name, m.Hint)
	}
	switch {
	case slices.ContainsFunc(lookups, func(l node.Lookup) bool { return ofPeers(l.Name) }):
	case slices.ContainsFunc(spec.Settings(), named):
		m.Need = record.Possible
	default:
		return nil
	}
	return m
}

// missingDNS finds an app that asks a DNS server for a name that only /etc/hosts has here.
func missingDNS(lookups []node.Lookup) (m *record.Missing) {
	for _, l := range lookups {
		if !l.OfService || (m != nil && m.Need == record.Certain) {
			continue
		}
		m = &record.Missing{
			Reason: drill.NeedsDNS, Need: record.Certain,
			Cause: "the app asks a DNS server for " + l.Name + ", and here the names of Services are only in /etc/hosts",
			Hint:  "test it in a cluster with --context NAME, or let it use the system's resolver here",
		}
		if l.SRV { // many clients try SRV first, and do without it
			m.Need = record.Likely
		}
	}
	return m
}
