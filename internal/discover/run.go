package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	attemptTimeout = 5 * time.Second
	retryPause     = time.Second
	// shownOutput is how many characters of the app's last output an error quotes.
	shownOutput = 300
)

// Options say what is known about the container, and how long to wait for it.
type Options struct {
	Container   string
	Healthcheck Healthcheck
	// DeclaredPorts are those that the app is said to open, the main one first.
	DeclaredPorts []int32
	// StartLimit bounds the wait for ports to open and checks to pass.
	StartLimit time.Duration
	// Dependencies names those that SetFault affects. It may be empty.
	Dependencies []string
	SetFault     func(node.FaultKind) error
	// Progress is given each piece of news once.
	Progress func(string)
}

// A run is one run of the pod, in which the container has no probes.
type run struct {
	Options
	sandbox   node.Sandbox
	spec      *podspec.Spec
	container *corev1.Container
	redactor  *redact.Redactor

	// started and instance are set before running is closed.
	running  chan struct{}
	started  time.Time
	instance pod.Instance

	output redact.Output

	mu   sync.Mutex
	said map[string]bool
}

// Run starts the pod in the sandbox, examines one container, and kills the pod.
func Run(ctx context.Context, sandbox node.Sandbox, spec *podspec.Spec, options Options) (*Findings, error) {
	p := spec.Pod.DeepCopy()
	r := &run{
		Options: options, sandbox: sandbox, spec: spec, container: podspec.Container(&p.Spec, options.Container),
		redactor: secrets.Redactor(spec), running: make(chan struct{}), said: map[string]bool{},
	}
	r.container.StartupProbe, r.container.LivenessProbe, r.container.ReadinessProbe = nil, nil, nil
	// The runtime may itself listen in the pod, as Docker's DNS server does.
	foreign, err := sandbox.Listeners(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, text.Hint(errors.New("the ports that this pod opens cannot be seen"), "run the app from its image, and without hostNetwork")
	} else if err != nil {
		return nil, err
	}

	alive, end := context.WithCancelCause(ctx)
	runner := &pod.Runner{Pod: p, Runtime: startRecorder{sandbox, r}, Output: func(string) io.Writer { return &r.output }}
	runner.OnEvent = func(e pod.Event) {
		if err := r.endOf(e); err != nil {
			end(err)
		}
	}
	var pod sync.WaitGroup
	pod.Go(func() { end(cmp.Or(runner.Run(alive), errors.New("the pod ended"))) })
	defer func() {
		runner.Kill()
		end(nil)
		pod.Wait()
	}()
	defer context.AfterFunc(alive, runner.Kill)()

	select {
	case <-r.running:
	case <-alive.Done():
		return nil, context.Cause(alive)
	case <-time.After(r.StartLimit):
		return nil, text.Hint(fmt.Errorf("container %q did not start in %s", r.Container, text.Seconds(r.StartLimit)), "it waits for the init containers; raise --start-limit to wait longer")
	}
	findings, err := r.watchStart(alive, foreign)
	if err != nil {
		return nil, err
	}
	// An app that exits in an outage has still shown its checks. The drills report the exit.
	if err := r.tryOutages(alive, findings); err != nil && alive.Err() == nil {
		return nil, err
	}
	return findings, ctx.Err()
}

// endOf returns an error if the event means that the container will not serve.
func (r *run) endOf(e pod.Event) error {
	switch {
	case e.Reason == pod.Failed:
		return fmt.Errorf("container %q could not start: %s", e.Container, r.redactor.String(e.Message))
	case e.Reason == pod.Exited && (e.Container == r.Container || e.Exit.Code != 0):
		return text.Hint(fmt.Errorf("container %q exited with code %d%s", e.Container, e.Exit.Code, r.lastOutput()),
			"the app must stay in the foreground. Give it settings with --env, and dependencies with --compose or --dependency")
	}
	return nil
}

func (r *run) lastOutput() string {
	output := []rune(strings.Join(r.output.LastLines(shownOutput, r.redactor), "\n"))
	if len(output) == 0 {
		return ""
	}
	return ". The output ends with: " + string(output[max(0, len(output)-shownOutput):])
}

func (r *run) progress(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// The app chooses part of the text, and may change it at each attempt.
	const mostMessages = 30
	if message := fmt.Sprintf(format, args...); !r.said[message] && len(r.said) < mostMessages {
		r.said[message] = true
		r.Progress(message)
	}
}

// A startRecorder notes the start of the container that is examined.
type startRecorder struct {
	pod.Runtime
	run *run
}

func (s startRecorder) Start(ctx context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	instance, err := s.Runtime.Start(ctx, c, output)
	if r := s.run; err == nil && c.Name == r.Container && r.instance == nil {
		r.started, r.instance = time.Now(), instance
		close(r.running)
	}
	return instance, err
}

func (r *run) attempt(ctx context.Context, c *Check) probe.Result {
	return r.prober(c).Probe(ctx, attemptTimeout)
}

func (r *run) prober(c *Check) probe.Prober {
	return manifest.Prober(r.container, c.Handler, manifest.Target{IP: r.sandbox.IP(), Dial: r.sandbox.Dial, Exec: r.instance.Exec})
}

func (r *run) describe(reply probe.Result) string {
	message := cmp.Or(strings.TrimSpace(r.redactor.String(reply.Message)), fmt.Sprint("code ", reply.Code))
	return text.Shorten(text.Clean(message), 100)
}

// reachable reports whether a listener takes connections to the pod's address.
func (r *run) reachable(listener netip.AddrPort) bool {
	return listener.Addr().IsUnspecified() || listener.Addr().Unmap().String() == r.sandbox.IP()
}

// owns reports whether a port of the pod is the examined container's. Containers
// share their ports, so only the manifest can tell.
func (r *run) owns(port int32) bool {
	alone := len(r.spec.Pod.Spec.Containers) == 1 && !slices.ContainsFunc(r.spec.Pod.Spec.InitContainers, func(c corev1.Container) bool { return manifest.IsSidecar(&c) })
	return alone || slices.Contains(r.DeclaredPorts, port)
}
