// Package docker runs a pod's images on Docker, or on Podman's compatible socket.
//
// It needs only the engine's API: no shared file system, no route to the
// containers, no registry, and nothing in the images. Whatever must happen inside
// the engine is done by helpers, containers that run the program of package agent:
//
//   - The holder has the pod's namespaces, like Kubernetes' pause container.
//   - The prober stands for the node: probes come from its address.
//   - A watcher shares the PID namespace of one instance, to see and signal its
//     processes. It is started when first needed.
//
// None of them is privileged or in a namespace of the host, unless the pod is.
package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// pingInterval is how often the engine must show that it is still there.
const pingInterval = 5 * time.Second

// A Sandbox is one pod in an engine.
type Sandbox struct {
	spec    *podspec.Spec
	options Options
	engine  *engine
	run     string // tells what is ours from what is another Sonde's

	images         map[string]image // by container
	volumes        []*volume
	loader         string
	holder, prober *helper
	ip             string

	// alive ends when the sandbox is closed, or with the reason why it is lost.
	alive context.Context
	end   context.CancelCauseFunc
	// reachable ends when the engine is found not to answer.
	reachable  context.Context
	giveUp     context.CancelFunc
	heartbeat  sync.WaitGroup
	background sync.WaitGroup
	closeOnce  func() error

	mu        sync.Mutex // guards the rest
	instances map[string]*instance
	created   int
	noted     map[string]bool
}

var _ node.Sandbox = (*Sandbox)(nil)

// Open checks the pod, gets its images, and makes its network and volumes.
func Open(ctx context.Context, spec *podspec.Spec, options Options) (*Sandbox, error) {
	r := newReview(spec, options)
	e, err := connect(ctx)
	if err != nil {
		return nil, errors.Join(append(r.errors, err)...)
	}
	if len(r.errors) > 0 {
		_ = e.Close()
		return nil, errors.Join(r.errors...)
	}
	s := &Sandbox{
		spec: spec, options: options, engine: e, run: strings.ToLower(rand.Text()[:10]), volumes: r.volumes,
		images: map[string]image{}, instances: map[string]*instance{}, noted: map[string]bool{},
	}
	s.alive, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	s.reachable, s.giveUp = context.WithCancel(context.WithoutCancel(ctx))
	s.closeOnce = sync.OnceValue(s.close)
	if len(r.ignored) > 0 {
		s.note("ignored: " + text.List(r.ignored))
	}
	s.heartbeat.Go(s.watchEngine)
	if err := s.build(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sandbox) build(ctx context.Context) error {
	building, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	for _, step := range []func(context.Context) error{s.checkNetwork, s.findImages, s.importAgent, s.startNetwork, s.createVolumes, s.fillVolumes} {
		if err := step(building); ctx.Err() != nil {
			return interrupted{ctx.Err()}
		} else if err != nil {
			return cmp.Or(context.Cause(s.alive), err)
		}
	}
	return nil
}

// interrupted words the end of a context for the user.
type interrupted struct{ cause error }

func (interrupted) Error() string   { return "interrupted before the pod started" }
func (i interrupted) Unwrap() error { return i.cause }

func (s *Sandbox) findImages(ctx context.Context) error {
	var errs []error
	for _, c := range podspec.Containers(&s.spec.Pod.Spec) {
		found, err := s.findImage(ctx, c)
		s.images[c.Name], errs = found, append(errs, err)
	}
	return errors.Join(errs...)
}

// Traits implements [node.Sandbox].
func (s *Sandbox) Traits() node.Traits {
	return node.Traits{Image: true, OwnCommand: true, OwnAddress: !s.spec.Pod.Spec.HostNetwork}
}

// Close implements [node.Sandbox].
func (s *Sandbox) Close() error { return s.closeOnce() }

func (s *Sandbox) close() error {
	defer s.engine.Close()
	defer s.heartbeat.Wait()
	defer s.giveUp()
	s.mu.Lock()
	s.end(errors.New("the pod has been removed"))
	s.mu.Unlock()
	for _, h := range []*helper{s.prober, s.holder} {
		if h != nil {
			defer h.Close()
		}
	}
	s.background.Wait()
	if errors.Is(context.Cause(s.alive), pod.ErrRuntimeLost) && !s.engineAnswers() {
		return nil // that has been reported, and the next run will sweep
	}

	ctx, cancel := s.uninterrupted()
	defer cancel()
	estates, err := s.engine.estates(ctx, runLabel+"="+s.run)
	if own := estates[s.run]; own != nil {
		err = errors.Join(err, s.engine.remove(ctx, own))
	}
	if err != nil {
		first, _, _ := strings.Cut(said(err), "\n")
		return text.Hint(fmt.Errorf("cannot remove the pod from the engine: %s", first), "the next run removes what is left")
	}
	return nil
}

// spawn runs f in the background, unless the sandbox has ended. Close waits for it.
func (s *Sandbox) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		return false
	}
	s.background.Go(f)
	return true
}

func (s *Sandbox) note(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.noted[message] {
		s.noted[message] = true
		s.options.Note(message)
	}
}

// uninterrupted is the context for a request that makes or removes something: the
// engine would go on with an abandoned one, and Close could miss the result.
func (s *Sandbox) uninterrupted() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.reachable, requestLimit)
}

// watchEngine notices an engine that hangs, which ends every wait for it.
func (s *Sandbox) watchEngine() {
	for {
		select {
		case <-s.reachable.Done():
			return
		case <-time.After(pingInterval):
			s.engineAnswers()
		}
	}
}

// engineAnswers reports whether it does. If not, the sandbox is lost.
func (s *Sandbox) engineAnswers() bool {
	ctx, cancel := context.WithTimeout(s.reachable, connectLimit)
	defer cancel()
	_, err := s.engine.Ping(ctx, client.PingOptions{})
	if err != nil {
		s.end(lost(fmt.Sprintf("the engine at %s stopped answering", s.engine.host)))
		s.giveUp()
	}
	return err == nil
}

func lost(why string) error {
	return text.Hint(fmt.Errorf("%w: %s", pod.ErrRuntimeLost, why), "check the engine with `docker info`, and run again; that removes what is left")
}

// lose ends the sandbox, and returns the first reason for which it was ended.
func (s *Sandbox) lose(why string) error {
	if s.alive.Err() == nil && s.engineAnswers() {
		s.end(lost(why))
	}
	return context.Cause(s.alive)
}

// failure words the error of a request, if there is one, and notices a lost engine.
func (s *Sandbox) failure(err error, format string, args ...any) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return cmp.Or(context.Cause(s.alive), err)
	case s.alive.Err() != nil || !s.engineAnswers():
		return context.Cause(s.alive)
	}
	return fmt.Errorf("cannot %s: %s", fmt.Sprintf(format, args...), said(err))
}

func namePrefix(run string) string { return "sonde-" + run + "-" }

func (s *Sandbox) name(suffix string) string { return namePrefix(s.run) + suffix }

func (s *Sandbox) labels(r role) map[string]string {
	return map[string]string{runLabel: s.run, roleLabel: string(r)}
}

// create makes a container of this run's.
func (s *Sandbox) create(r role, name string, config *container.Config, host *container.HostConfig) (string, error) {
	ctx, cancel := s.uninterrupted()
	defer cancel()
	config.Labels = s.labels(r)
	made, err := s.engine.ContainerCreate(ctx, client.ContainerCreateOptions{Name: s.name(name), Config: config, HostConfig: host})
	for _, warning := range made.Warnings {
		s.note("the engine says: " + warning)
	}
	return made.ID, s.failure(err, "create the %s container", r)
}
