package why

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// This file is --probe: it repeats a network probe through a port-forward.

const (
	// The attempt may outlast the probe's timeout, so that a better one can be sized.
	leastRepeatLimit = 10 * time.Second
	mostRepeatLimit  = 30 * time.Second
	// refusalWait is the least time in which a node is sure to report a closed port.
	refusalWait = 2 * time.Second
	// routeLimit bounds a connection through the API server.
	routeLimit = 10 * time.Second
	// ProbeLimit is how long --probe waits for containers: the longest back-off, and a minute to watch a start.
	ProbeLimit = 6*time.Minute + 30*time.Second
	// maxOtherPorts is how many other ports are tried.
	maxOtherPorts = 8
)

// A repeat is what Sonde found when it repeated a probe.
type repeat struct {
	// failure has no symptom if the attempt passed in time.
	failure failure
	// answeredIn is how long a passing attempt took, and limit how long it was given.
	answeredIn, limit time.Duration
	finding           diagnose.Finding
	loopbackOnly      bool
	// otherPorts are those that are open while the probe's port is closed.
	otherPorts []int
	// closedLate is true if the port was still closed when the kubelet was about to kill the instance.
	closedLate bool
	evidence   []string
}

func (r *repeat) saw(format string, args ...any) {
	r.evidence = append(r.evidence, "--probe: "+fmt.Sprintf(format, args...))
}

func (r *repeat) closed() bool { return r.failure.symptom == refused }

// showsFault reports whether the repeat failed, and not only as in any start.
func (r *repeat) showsFault() bool {
	return r.loopbackOnly || len(r.otherPorts) > 0 || (r.failure.symptom != noSymptom && !r.closed())
}

// findsCause reports whether the repeat, which may be nil, explains a probe whose
// events do not.
func (r *repeat) findsCause(p *failingProbe) bool {
	return r != nil && (r.loopbackOnly || r.overrides(p))
}

// overrides reports whether the repeat says more than the kubelet's event. It
// cannot explain a kill that had another symptom, since that was another instance.
func (r *repeat) overrides(p *failingProbe) bool {
	switch {
	case r.failure.symptom == noSymptom, r.loopbackOnly:
		return false
	case p.effect == kills:
		return p.symptom == noSymptom && p.neverPassed
	}
	return true
}

// canRepeat reports whether the probe goes over the network to the app itself.
func (c *container) canRepeat(kind health.Kind) bool {
	return c.port(kind) != 0 && c.handler(kind).Host() == "" && !c.relayed(kind)
}

// repeatProbe returns nil if the probe cannot be repeated, and then says why in t.
func (in *investigation) repeatProbe(ctx context.Context, t *trouble, peers peers) *repeat {
	c, p := t.container, t.probe
	p.tried = true
	r := &repeater{Cluster: in.Cluster, container: c, kind: p.kind, symptom: p.symptom, log: in.readLog(ctx, t)}
	// Other symptoms leave no doubt, or show too late in an instance's life to wait for.
	worthWaiting := p.neverPassed && (p.effect == kills || p.effect == mayKill) && t.passiveCause(peers) != SlowStart &&
		(p.symptom.portClosed() || slices.Contains([]symptom{noSymptom, timedOut, hungUp}, p.symptom))
	var result *repeat
	var err error
	switch {
	case p.symptom == unknownPort, c.probe(p.kind).Exec != nil, p.relay != nil && p.symptom.portClosed():
	case !c.canRepeat(p.kind):
		t.addCaveat("the probe was not repeated, because it does not go straight to the app")
	case worthWaiting && c.pod.Status.Phase != corev1.PodSucceeded && c.pod.Status.Phase != corev1.PodFailed:
		result, err = in.watchStart(ctx, r)
	case c.running():
		result, err = r.run(ctx)
	default:
		t.addCaveat("the probe was not repeated, because the container is not running")
	}
	if err != nil {
		in.couldNot(&t.Diagnosis, "repeat the probe", err)
	} else if result != nil {
		t.Evidence = append(t.Evidence, result.evidence...)
	}
	return result
}

// watchStart waits for a container in a restart loop to run, and repeats the probe then. Every
// app's port is closed at first, so a closed port counts only shortly before the earliest kill.
func (in *investigation) watchStart(ctx context.Context, r *repeater) (*repeat, error) {
	const window, longestWatch = 5 * time.Second, time.Minute
	until := max(r.budget(r.kind).Min, 3*time.Second)
	from := max(min(until, longestWatch)-window, min(until, longestWatch)/2)
	var tried time.Time // the start of the instance that has had its first attempt
	for {
		var result *repeat
		before := *r.container
		late := before.running() && before.runningFor() >= from && before.runningFor() <= until
		if late || (before.running() && !before.startedAt().Equal(tried)) {
			var err error
			tried = before.startedAt()
			result, err = r.run(ctx)
			if _, forbidden := errors.AsType[*kube.ForbiddenError](err); forbidden {
				return nil, err
			} // other errors come from an instance that has just ended
		}
		if result != nil && !result.closed() {
			return result, nil
		}
		if !time.Now().Before(in.probeDeadline) || !wait.For(ctx, time.Second) {
			return nil, fmt.Errorf("no instance could be watched within %s", text.Duration(ProbeLimit))
		}
		if err := r.refresh(ctx); err != nil {
			return nil, err
		}
		// The status lags, so only now is it sure that the attempt met a running instance.
		if result != nil && late && r.running() && r.startedAt().Equal(tried) {
			result.closedLate = true
			result.saw("that was %s after the container started", age(before.runningFor()))
			return result, nil
		}
		if in.Waiting != nil {
			in.waiting.Do(in.Waiting)
		}
	}
}

// refresh reads the container's status again. The trouble keeps the status that it was found with.
func (r *repeater) refresh(ctx context.Context) error {
	pod, now, err := r.Pod(ctx, r.pod)
	if err != nil {
		return err
	}
	fresh := *r.container
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == r.spec.Name {
			fresh.pod, fresh.status, fresh.now = pod, &status, now
		}
	}
	r.container = &fresh
	return nil
}

// A repeater makes the requests for one probe.
type repeater struct {
	Cluster
	*container
	kind health.Kind
	// symptom is the one that the kubelet reported.
	symptom symptom
	log     []kube.LogLine
}

func (r *repeater) run(ctx context.Context) (*repeat, error) {
	port := r.port(r.kind)
	result, attempt, err := r.attempt(ctx)
	if err != nil {
		return nil, err
	}
	// The forward shows only loopback. The proxy shows the address that the kubelet dials.
	if r.symptom.portClosed() || r.symptom == noSymptom || result.closed() {
		refusedAtIP, err := r.proxyRefused(ctx)
		switch {
		case err != nil:
			return nil, err
		case result.closed() && !refusedAtIP:
			return nil, fmt.Errorf("port %d is open at the pod's IP, but not on its loopback, where a port-forward goes", port)
		case result.closed():
			result.saw("port %d refuses connections at the pod's IP and on its loopback", port)
			if result.otherPorts = r.otherOpenPorts(ctx); len(result.otherPorts) > 0 {
				result.saw("port %d is open", result.otherPorts[0])
			}
			return result, nil
		case refusedAtIP:
			// The container may have been killed between the two.
			if result.loopbackOnly, err = r.isOpen(ctx, port); err != nil || !result.loopbackOnly {
				return nil, errors.Join(err, fmt.Errorf("port %d closed meanwhile", port))
			}
			result.saw("port %d is open on the pod's loopback, and refuses connections at the pod's IP", port)
			return result, nil
		}
	}
	switch {
	case attempt == nil:
		result.saw("port %d is open now", port)
	case attempt.Result.Outcome.Passed():
		result.saw("it passes in %s, from the pod's loopback", text.Seconds(result.answeredIn))
	default:
		result.saw("%s", attempt.Result.Message)
		result.finding = attempt.Explain(ctx)
	}
	return result, nil
}

// attempt makes one attempt on the pod's loopback. There is no Case for a TCP probe.
func (r *repeater) attempt(ctx context.Context) (*repeat, *diagnose.Case, error) {
	handler, timeout := r.probe(r.kind).ProbeHandler, r.check(r.kind).Timeout
	result := &repeat{failure: failure{kind: r.kind}, limit: min(max(3*timeout, leastRepeatLimit), max(mostRepeatLimit, timeout))}
	if handler.TCPSocket != nil {
		open, err := r.isOpen(ctx, r.port(r.kind))
		if !open {
			result.failure.symptom = refused
		}
		return result, nil, err
	}
	// gRPC dials again until its time is up, so the first verdict on the route ends the attempt.
	attemptCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var first sync.Once
	var dialTime time.Duration
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		began := time.Now()
		conn, err := r.dial(ctx, "tcp", address)
		first.Do(func() { dialTime = time.Since(began) })
		if err != nil {
			stop(err)
			return nil, err
		}
		return &watchedConn{conn, stop}, nil
	}
	target := manifest.Target{IP: r.pod.Status.PodIP, Dial: dial}
	outcome := manifest.Prober(r.spec, handler, target).Probe(attemptCtx, result.limit)
	first.Do(func() {}) // waits for a dial that is setting dialTime
	switch cause := context.Cause(attemptCtx); {
	case diagnose.Refused(cause):
		result.failure.symptom = refused
		return result, nil, nil
	case cause != nil:
		return nil, nil, cause
	case outcome.Outcome.Passed():
		// The answer's way through the API server takes less than a new connection does.
		if result.answeredIn = max(outcome.Elapsed-dialTime, time.Millisecond); result.answeredIn-dialTime > timeout {
			result.failure.symptom = timedOut
		}
	default:
		result.failure = classify(r.kind, handler, outcome.Outcome == probe.Error, outcome.Message)
		if result.failure.symptom == noGRPCConnection { // the port is open
			result.failure.symptom = timedOut
		}
	}
	target.Dial = r.dial
	return result, &diagnose.Case{
		Prober: manifest.Prober(r.spec, handler, target), Result: outcome, Timeout: result.limit, Kind: r.kind, Latency: time.Second + 2*dialTime,
	}, nil
}

// dial goes to the pod whatever the host, since a probe follows redirects only on one host.
func (r *repeater) dial(ctx context.Context, _, address string) (net.Conn, error) {
	_, number, _ := net.SplitHostPort(address)
	port, err := strconv.Atoi(number)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, routeLimit)
	defer cancel()
	return r.Forward(ctx, r.pod, port)
}

// A watchedConn reports the errors that mean that the app was not reached.
type watchedConn struct {
	net.Conn
	report func(error)
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.watch(err)
}

func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.watch(err)
}

func (c *watchedConn) watch(err error) error {
	if diagnose.Refused(err) || errors.Is(err, kube.ErrForward) {
		c.report(err)
	}
	return err
}

// isOpen connects to a port on the pod's loopback, sends nothing, and waits for a refusal.
func (r *repeater) isOpen(ctx context.Context, port int) (bool, error) {
	began := time.Now()
	conn, err := r.dial(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return false, err
	}
	defer conn.Close()
	// A node that is slow to set the forward up is slow to report on it too.
	if err := conn.SetReadDeadline(time.Now().Add(refusalWait + 4*time.Since(began))); err != nil {
		return false, err
	}
	switch _, err := conn.Read(make([]byte, 1)); {
	case diagnose.Refused(err):
		return false, nil
	case errors.Is(err, kube.ErrForward):
		return false, err
	}
	return true, nil
}

func (r *repeater) proxyRefused(ctx context.Context) (bool, error) {
	path := "/"
	if get, ok := r.check(r.kind).Prober.(*probe.HTTP); ok {
		path = get.URL().Path
	}
	ctx, cancel := context.WithTimeout(ctx, routeLimit)
	defer cancel()
	refused, err := r.ProxyRefused(ctx, r.pod, r.port(r.kind), path)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return false, nil // a refusal would have come at once
	}
	return refused, err
}

// usualPorts are the defaults of most web servers and frameworks.
var usualPorts = []int{8080, 80, 8000, 3000, 5000}

// otherOpenPorts tries the ports that the container's spec or log names, and the
// usual ones if no other process could have opened them.
func (r *repeater) otherOpenPorts(ctx context.Context) []int {
	var named []int
	for _, l := range slices.Concat(loggedAddresses(r.log), r.configuredAddresses()) {
		named = append(named, l.port)
	}
	var usual []int
	sidecar := func(c corev1.Container) bool { return manifest.IsSidecar(&c) }
	if r.pod.Spec.HostNetwork { // those may be another process's on the node
		named = nil
	} else if len(r.pod.Spec.Containers) == 1 && !slices.ContainsFunc(r.pod.Spec.InitContainers, sidecar) {
		usual = usualPorts
	}
	skip := append(r.siblingPorts(), 0, r.port(r.kind))
	var ports []int
	for _, port := range slices.Concat(named, podspec.DeclaredPorts(r.spec), []int{r.port(health.Startup), r.port(health.Liveness), r.port(health.Readiness)}, usual) {
		if !slices.Contains(skip, port) && !slices.Contains(ports, port) && len(ports) < maxOtherPorts {
			ports = append(ports, port)
		}
	}
	var tries sync.WaitGroup
	for i, port := range ports {
		tries.Go(func() {
			if open, _ := r.isOpen(ctx, port); !open { // an error shows no open port either
				ports[i] = 0
			}
		})
	}
	tries.Wait()
	return slices.DeleteFunc(ports, func(port int) bool { return port == 0 })
}
