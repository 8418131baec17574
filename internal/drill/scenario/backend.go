//go:build unix

// Package scenario acts on the pods of a back end, and records what comes of it. A
// scenario may stop as soon as the rest is certain, but it gives no verdict.
package scenario

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
)

// A Backend is a place where the workload's pods run under a kubelet.
type Backend interface {
	Environment() drill.Environment
	// Deploy starts a pod, with empty volumes. The caller closes it.
	Deploy(context.Context, Deployment) (Pod, error)
}

// A Deployment says how one pod runs.
type Deployment struct {
	// Pod is the workload's pod, with its probes changed.
	Pod *corev1.Pod
	// Traffic is sent while the pod is Ready, unless ManualEndpoint is true.
	Traffic        traffic.Plan
	ManualEndpoint bool
	// Restarts lets a container start again after it has ended. Most scenarios are
	// over by then, and a new instance would only mix its output with the old.
	Restarts bool
	// Faults are in force before any container starts.
	Faults []drill.Fault
	// Beside is the address of a running pod whose claims this one shares, or empty.
	Beside string
	// Freezable names the container that will be frozen, or is empty.
	Freezable string
	// Unproxied names the dependencies that the pod must reach at their pods' own addresses.
	Unproxied []string
	// OnChange is called after each event and attempt. It does not block.
	OnChange func()
}

// A Look is how closely a deletion looks at the processes that get the stop signal.
type Look uint8

// The looks. Each takes more time than the one before it.
const (
	NoLook Look = iota
	SeeProcesses
	// HoldServers also finds out whether PID 1 exits and leaves its servers behind.
	HoldServers
)

// A target is what a trial watches and sends traffic to: one pod, or all replicas behind their Services.
type target interface {
	// Target is how traffic reaches it.
	Target() traffic.Target
	// Record returns what has been seen so far. An error means that the trouble is
	// Sonde's own, so the record says nothing about the app.
	Record() (record.Pod, error)
	Clients() *traffic.Clients
	// Uses returns what it has done with each dependency.
	Uses(context.Context) (map[string]node.Use, error)
	// Close ends a pod without its hooks and grace period, and removes it. It completes
	// the record's Containers, DependencyTrouble and Missing.
	Close(*record.Pod) error
}

// A Pod is one running pod. Its methods are safe for concurrent use.
type Pod interface {
	target
	// SetEndpoint takes the decision about traffic away from readiness.
	SetEndpoint(bool)

	// Probe makes an attempt with the manifest's handler, and records it unless ctx ends.
	Probe(ctx context.Context, id drill.ProbeID, timeout time.Duration) record.Attempt

	// SetFault changes how this pod alone sees a dependency.
	SetFault(ctx context.Context, dependency string, fault node.Fault) error
	// Freeze stops the container's processes, until the pod is closed.
	Freeze(ctx context.Context, container string) error
	// Delete deletes the pod, as kubectl delete does, and returns when that began.
	Delete(context.Context, Look) time.Time
}

// A LocalPod runs under Sonde's own kubelet. Each pod of a back end that is no [Cluster] is one.
type LocalPod interface {
	Pod
	// Diagnose says why an attempt went as it did. It may send the app a few requests,
	// so a scenario calls it only where those cannot change a verdict.
	Diagnose(context.Context, record.Attempt) diagnose.Finding
	// Listeners returns nil if the pod's listening ports cannot be seen.
	Listeners(context.Context) []netip.AddrPort
	// Missing returns what the pod has lacked so far, or nil.
	Missing() *record.Missing
	// Zombies counts the container's processes that have ended and were not reaped.
	Zombies(ctx context.Context, container string) (int, error)
	// Restart kills the regular containers with SIGKILL, and lets them start again.
	Restart(context.Context)
}
