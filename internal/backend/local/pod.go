//go:build unix

package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/diagnose/pods"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

const (
	// cleanupGrace is how long an app on the host has to clean up between drills.
	// What it leaves behind there, such as a lock file, is found by its next start.
	cleanupGrace = 2 * time.Second
	thawLimit    = 10 * time.Second
)

// A runningPod implements [scenario.Pod], from its sandbox's creation to its removal.
type runningPod struct {
	backend    *Backend
	deployment scenario.Deployment
	sandbox    Sandbox
	runner     *pod.Runner
	clients    *traffic.Clients
	diagnoser  *pods.Diagnoser // nil with diagnosis off
	containers []*container    // in the order in which they start
	delete     context.CancelFunc
	// running ends when the runner has returned. work is what must end before the sandbox does.
	running context.Context
	work    sync.WaitGroup
	// jobSandboxes has a Sandbox for the number of each client that has run a job.
	jobSandboxes sync.Map
	apiErrors    apiErrors

	mu   sync.Mutex // guards the rest, and the fields of the containers that say so
	seen record.Pod
	// raw holds the attempts of seen as the prober gave them, for the diagnoser.
	raw []pod.Event
	// err is trouble of Sonde's own.
	err    error
	frozen []string
}

// Deploy implements [scenario.Backend].
func (b *Backend) Deploy(ctx context.Context, d scenario.Deployment) (scenario.Pod, error) {
	spec := *b.spec
	spec.Beside = d.Beside
	sandbox, err := b.place.NewSandbox(ctx, &spec)
	if err != nil {
		return nil, err
	}
	for _, f := range d.Faults {
		if err := sandbox.SetFault(ctx, f.Dependency, f.Fault); err != nil {
			return nil, errors.Join(err, sandbox.Close())
		}
	}
	p := &runningPod{backend: b, deployment: d, sandbox: sandbox}
	for _, spec := range podspec.Containers(&b.spec.Pod.Spec) {
		c := newContainer(p, spec)
		p.containers = append(p.containers, c)
		for _, kind := range health.Kinds() {
			if manifest.ProbeOf(podspec.Container(&d.Pod.Spec, spec.Name), kind) != nil {
				p.seen.Probes = append(p.seen.Probes, drill.ProbeID{Container: spec.Name, Kind: kind})
			}
		}
	}
	if b.diagnose {
		p.diagnoser = pods.NewDiagnoser(b.spec, sandbox.Node)
	}
	d.Pod.Spec.ActiveDeadlineSeconds = nil // a scenario lasts as long as it needs
	p.clients = traffic.Start(d.Traffic, p.Target())
	p.runner = &pod.Runner{Pod: d.Pod, Runtime: runtime{sandbox.Node, p}, OnEvent: p.observe, Output: p.output}
	var wanted context.Context
	wanted, p.delete = context.WithCancel(context.Background())
	running, finish := context.WithCancel(context.Background())
	p.running, p.seen.Began = running, time.Now()
	p.work.Go(p.sampleLoad)
	p.work.Go(func() {
		p.fail(p.runner.Run(wanted))
		finish()
		d.OnChange()
	})
	return p, nil
}

func (p *runningPod) container(name string) *container {
	return p.containers[slices.IndexFunc(p.containers, func(c *container) bool { return c.spec.Name == name })]
}

func (p *runningPod) regular() []*container {
	return p.containers[len(p.backend.spec.Pod.Spec.InitContainers):]
}

func (p *runningPod) output(name string) io.Writer {
	if c := p.container(name); !c.retired.Load() {
		return p.diagnoser.Output(name, io.MultiWriter(&c.output, &p.apiErrors))
	}
	return io.Discard
}

func (p *runningPod) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

func (p *runningPod) Target() traffic.Target {
	return traffic.Target{IP: p.sandbox.Node.IP(), Dial: p.sandbox.Node.Dial, RunJob: p.runJob}
}

func (p *runningPod) Clients() *traffic.Clients { return p.clients }

func (p *runningPod) Record() (record.Pod, error) {
	ended, status := p.running.Err() != nil, p.runner.Status()
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.seen
	seen.Requests, seen.Idle = p.clients.Records()
	seen.Until, seen.Ended = time.Now(), ended
	// The pod's phase says Succeeded only a moment later.
	seen.Completed = !slices.ContainsFunc(p.regular(), func(c *container) bool { return !c.completed })
	seen.Containers = map[string]record.Container{}
	for _, s := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		c := p.container(s.Name).seen
		c.InPostStart = s.State.Waiting != nil && seen.Events.Running(s.Name)
		seen.Containers[s.Name] = c
	}
	return seen, cmp.Or(p.err, p.clients.Err())
}

func (p *runningPod) SetEndpoint(is bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deployment.ManualEndpoint = true
	p.clients.SetEndpoint(is)
}

func (p *runningPod) Listeners(ctx context.Context) []netip.AddrPort {
	listeners, err := p.sandbox.Node.Listeners(ctx)
	if err != nil {
		return nil
	}
	return append([]netip.AddrPort{}, listeners...)
}

func (p *runningPod) Zombies(ctx context.Context, container string) (int, error) {
	inspector, ok := p.sandbox.Node.(node.Inspector)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	zombies, err := inspector.Zombies(ctx, container)
	return len(zombies), err
}

func (p *runningPod) SetFault(ctx context.Context, dependency string, fault node.Fault) error {
	return p.sandbox.SetFault(ctx, dependency, fault)
}

func (p *runningPod) Uses(ctx context.Context) (map[string]node.Use, error) {
	return p.sandbox.Uses(ctx)
}

func (p *runningPod) Freeze(ctx context.Context, container string) error {
	p.mu.Lock()
	p.frozen = append(p.frozen, container) // even a freeze that fails may stop some of the processes
	p.mu.Unlock()
	return p.sandbox.Node.Freeze(ctx, container)
}

// Restart relies on the runner, which like the kubelet restarts a container at once after its first crash.
func (p *runningPod) Restart(context.Context) {
	for _, c := range p.regular() {
		// With this event on record, the exit that follows is not taken for a crash.
		p.observe(pod.Event{Container: c.spec.Name, Reason: pod.Killing})
	}
	for _, c := range p.regular() {
		inst := c.current.Load()
		inst.restart.Store(true)
		inst.Instance.Kill()
		wait.For(inst.alive, time.Minute)
	}
}

func (p *runningPod) Delete(ctx context.Context, look scenario.Look) time.Time {
	for _, c := range p.containers {
		if look != scenario.NoLook && c.running() != nil {
			// The first look at a container in an engine is slow, and must not use up its grace period.
			_, _ = p.sandbox.Node.Processes(ctx, c.spec.Name)
		}
		c.look.Store(&look)
	}
	defer p.delete()
	return time.Now()
}

func (p *runningPod) Close(seen *record.Pod) error {
	p.clients.Stop()
	if err := p.backend.place.DependencyTrouble(seen.Began); err != nil {
		seen.DependencyTrouble = p.backend.redactor.String(err.Error())
	}
	seen.Missing, seen.NoCPULimit = p.Missing(), p.sandbox.Node.Traits().NoCPULimit
	last := map[string]record.Container{}
	for _, c := range p.containers {
		name := c.spec.Name
		c.retired.Store(true)
		last[name] = record.Container{
			Output:   c.output.Excerpt(record.ShownLines, p.backend.redactor),
			ExitHint: p.diagnoser.Exit(name).Hint, HookHint: p.diagnoser.Hook(name).Hint,
		}
	}
	if !p.sandbox.Node.Traits().Image {
		p.stopOnHost()
	}
	p.runner.Kill()
	<-p.running.Done()
	p.delete()
	p.work.Wait()
	for name, c := range last {
		// What came of a stop signal is known only now.
		c.Stop, c.Hook = p.container(name).seen.Stop, seen.Containers[name].Hook
		last[name] = c
	}
	seen.Containers = last
	return errors.Join(p.sandbox.Close(), p.closeJobSandboxes())
}

func (p *runningPod) stopOnHost() {
	ctx, cancel := context.WithTimeout(context.Background(), thawLimit)
	defer cancel()
	for _, name := range p.frozen {
		_ = p.sandbox.Node.Thaw(ctx, name) // SIGKILL ends a frozen process too
	}
	var wg sync.WaitGroup
	for _, c := range p.containers {
		if inst := c.running(); inst != nil {
			inst.Instance.Stop()
			wg.Go(func() { wait.For(inst.alive, cleanupGrace) })
		}
	}
	wg.Wait()
}

// sampleLoad measures how the machine's processors are shared, until the pod has ended.
func (p *runningPod) sampleLoad() {
	meter, ok := p.sandbox.Node.(node.Meter)
	var before node.Usage
	for from := (time.Time{}); ok; ok = wait.For(p.running, time.Second) {
		usage, err := meter.Usage(p.running)
		now := time.Now()
		if err != nil {
			continue // an app that cannot be measured gets no excuse
		}
		cores := func(d time.Duration) float64 { return max(d.Seconds(), 0) / now.Sub(from).Seconds() }
		own := max(usage.Pod-before.Pod, 0)
		p.mu.Lock()
		if !from.IsZero() {
			p.seen.Load = append(p.seen.Load, record.Load{
				From: from, To: now, FreeMemory: before.Machine.FreeMemory, Pod: cores(own),
				Others: cores(usage.Machine.Busy - before.Machine.Busy - own),
				Idle:   cores(usage.Machine.Idle - before.Machine.Idle),
			})
		}
		p.mu.Unlock()
		before, from = usage, now
	}
}
