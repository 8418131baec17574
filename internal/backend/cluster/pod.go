//go:build unix

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A runningPod implements [scenario.Pod].
type runningPod struct {
	proxies *proxies
	backend *Backend
	// owner is the pod itself if that is a copy, and otherwise the workload. It and pod are nil after an obstacle.
	owner    *object
	pod      *corev1.Pod
	obstacle *record.Missing
	// from is when the record begins.
	from    time.Time
	clients *traffic.Clients
	// stopListening ends the calls of the observer.
	stopListening func()

	mu sync.Mutex // guards the rest
	// manual is true once readiness no longer decides about traffic.
	manual, frozen bool
	attempts       record.Attempts
	err            error
}

func (p *runningPod) ref() *write.Object { return p.backend.namespace.PodRef(p.pod) }

func (p *runningPod) Target() traffic.Target {
	helper := p.backend.namespace.Agent
	target := traffic.Target{Dial: helper.DialContext, Detour: helper.RoundTrip, RunJob: p.backend.runJob}
	if p.pod != nil {
		target.IP = p.pod.Status.PodIP
	}
	return target
}

func (p *runningPod) SetFault(_ context.Context, dependency string, fault node.Fault) error {
	return p.proxies.setFault(dependency, fault)
}

func (p *runningPod) Uses(context.Context) (map[string]node.Use, error) { return p.proxies.uses() }

func (p *runningPod) Clients() *traffic.Clients { return p.clients }

// replica returns the pod's whole record.
func (p *runningPod) replica() (*record.Replica, *record.Missing) {
	if p.pod == nil {
		return &record.Replica{Pod: &record.Pod{Began: p.from, Until: time.Now(), Ended: true}}, p.obstacle
	}
	all := p.backend.replicasOf(p.owner)
	return all.Where(func(r *record.Replica) bool { return r.UID == string(p.pod.UID) })[0], all.Obstacle
}

func (p *runningPod) Record() (record.Pod, error) {
	replica, obstacle := p.replica()
	seen := *replica.Pod.From(p.from)
	seen.Began, seen.Obstacle, seen.Ended = p.from, obstacle, seen.Ended || obstacle != nil
	seen.Requests, seen.Idle = p.clients.Records()
	p.mu.Lock()
	defer p.mu.Unlock()
	seen.Attempts = append(seen.Attempts, p.attempts...)
	slices.SortStableFunc(seen.Attempts, func(a, b record.Attempt) int { return a.End().Compare(b.End()) })
	return seen, cmp.Or(p.backend.namespace.Err(), p.err, p.clients.Err())
}

// followReadiness lets the pod have traffic while it is Ready, as a Service does.
func (p *runningPod) followReadiness() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.manual && p.pod != nil {
		pods := p.backend.namespace.Observer.Pods(p.owner.group)
		p.clients.SetEndpoint(slices.ContainsFunc(pods, func(now *corev1.Pod) bool {
			return now.UID == p.pod.UID && now.DeletionTimestamp == nil && observe.IsReady(now)
		}))
	}
}

func (p *runningPod) SetEndpoint(is bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.manual = true
	p.clients.SetEndpoint(is)
}

func (p *runningPod) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

func (p *runningPod) Delete(ctx context.Context, _ scenario.Look) time.Time {
	began := time.Now()
	p.clients.Burst()
	if err := p.backend.namespace.Client.Delete(ctx, p.ref(), nil); ctx.Err() == nil {
		p.fail(err)
	}
	return began
}

func (p *runningPod) Probe(ctx context.Context, id drill.ProbeID, timeout time.Duration) record.Attempt {
	// The way through the API server takes time that the kubelet does not need.
	const detour = 2 * time.Second
	checks := manifest.Checks(podspec.Container(&p.pod.Spec, id.Container), manifest.Target{
		IP: p.pod.Status.PodIP, HostNetwork: p.pod.Spec.HostNetwork, Dial: p.backend.namespace.Agent.DialContext,
		Exec: func(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
			return func() (int, error) {
				return p.backend.namespace.Client.Exec(ctx, p.ref(),
					write.Command{Container: id.Container, Argv: argv, Stdout: stdout, Stderr: stderr})
			}, nil
		},
	})
	check, began := checks.Get(id.Kind), time.Now()
	if check == nil {
		return record.Attempt{}
	}
	result := check.Prober.Probe(ctx, timeout+detour)
	a := record.Attempt{Probe: id, Began: began, Elapsed: time.Since(began), Outcome: result.Outcome, Code: result.Code}
	if errors.Is(result.Err, context.DeadlineExceeded) {
		a.Fault = record.TimedOut
	}
	if !a.Passed() {
		a.Message = cmp.Or(text.Shorten(p.backend.redactor.String(result.Message), 200),
			"the command failed, and printed nothing")
	}
	if errors.Is(result.Err, probe.ErrLocal) {
		p.fail(result.Err)
	} else if ctx.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.attempts = append(p.attempts, a)
	}
	return a
}

// Freeze runs the agent in the container itself, so that it has the app's user. The pod shares its
// process namespace, because the kernel drops a SIGSTOP to PID 1 from within that namespace.
func (p *runningPod) Freeze(ctx context.Context, container string) error {
	p.mu.Lock()
	p.frozen = true
	p.mu.Unlock()
	a, err := p.backend.namespace.RunAgent(ctx, p.ref(), container)
	if err != nil {
		return err
	}
	defer a.Close()
	var running []string
	stopped, err := p.backend.namespace.Await(ctx, 5*time.Second, func() (bool, error) {
		all, err := a.Processes(wire.Filter{OwnCgroup: true})
		running = nil
		for _, process := range all {
			if process.Stopped || process.Zombie {
				continue
			}
			running = append(running, process.Name)
			if err := a.Kill(process.PID, agent.SIGSTOP); err != nil && !errors.Is(err, syscall.ESRCH) {
				return false, fmt.Errorf("the container's user may not stop the process %s: %w", process.Name, err)
			}
		}
		return len(all) > 0 && running == nil, err
	})
	if !stopped && err == nil {
		return fmt.Errorf("SIGSTOP did not stop its processes: %s", cmp.Or(text.List(running), "none was found"))
	}
	return err
}

func (p *runningPod) Close(seen *record.Pod) error {
	b, ctx := p.backend, context.Background()
	p.stopListening()
	p.clients.Stop()
	seen.DependencyTrouble, seen.Missing = b.DependencyTrouble(p.from), b.Missing()
	if b.namespace.Err() != nil {
		return nil //nolint:nilerr // Record has returned that error, and the end of the run removes everything
	}
	for name, c := range seen.Containers {
		if p.pod != nil && !seen.Ended && name != namespace.HelperName {
			restarted := seen.Events.Last(name, pod.Exited) != nil && seen.Events.Running(name)
			c.Output = b.log(ctx, p.pod, name, restarted)
			seen.Containers[name] = c
		}
	}
	var err error
	if b.subject.Env.SideBySide {
		err = b.installed.remove(ctx, noGrace, p.owner)
	} else if p.frozen {
		err = b.namespace.Client.Delete(ctx, p.ref(), new(int64(noGrace)))
	}
	return errors.Join(err, p.proxies.close(ctx))
}

// TryPreStop implements [scenario.Cluster].
func (b *Backend) TryPreStop(ctx context.Context, container string) (hook record.Hook, lastLine string, err error) {
	p, err := b.deploy(ctx, scenario.Deployment{Pod: b.given, OnChange: func() {}})
	if err != nil {
		return hook, "", err
	}
	defer func() { err = errors.Join(err, p.Close(&record.Pod{})) }()
	ready, err := b.namespace.Await(ctx, b.subject.StartLimit(b.subject.Server()), func() (bool, error) {
		replica, _ := p.replica()
		return replica.Ready(), nil
	})
	if !ready {
		return hook, "", err
	}
	limited, cancel := context.WithTimeout(ctx, b.subject.Grace)
	defer cancel()
	var output redact.Output
	hook.Code, err = b.namespace.Client.Exec(limited, p.ref(), write.Command{
		Container: container, Argv: podspec.Container(&p.pod.Spec, container).Lifecycle.PreStop.Exec.Command,
		Stdout: &output, Stderr: &output,
	})
	if err != nil && limited.Err() == nil { // the runtime's message ends with the cause
		_, cause, _ := strings.Cut(err.Error(), "exec: ")
		cause = text.Shorten(b.redactor.String(cmp.Or(cause, err.Error())), 200)
		return record.Hook{NotStarted: true}, cause, b.namespace.Err()
	}
	lastLine = strings.Join(output.LastLines(1, b.redactor), "")
	if hook.Code != 0 {
		lastLine = strings.TrimSuffix(fmt.Sprintf("it exits with code %d: %s", hook.Code, lastLine), ": ")
	}
	return hook, lastLine, ctx.Err()
}
