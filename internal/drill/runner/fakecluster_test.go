//go:build unix

package runner_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// clusterFaults say how a fakeCluster and its app go wrong.
type clusterFaults struct {
	// starts has the time that the app needs in each creation of the workload. The last one repeats.
	starts []time.Duration
	// lossyRollout is the number of the rollout in which a deleted pod refuses connections for a moment.
	lossyRollout int
	// These are about the pods that take the place of others.
	newPodsCrash, newPodsPending bool
	// budgetFor is how long evictions are refused.
	budgetFor                 time.Duration
	unready, refusal, trouble string
	obstacle, missing         *record.Missing
	hook                      *record.HookFailure
	timeouts                  int
	// These are about the dependency. One that is ephemeral has lost the app's tables when it comes back.
	ephemeral, headless bool
}

// A fakeCluster plans each pod's events when it creates the pod. The pods of Deploy are those of a fakeNode.
type fakeCluster struct {
	scenario.Backend
	clusterFaults
	node    *fakeNode
	upgrade bool
	wanted  int

	mu                  sync.Mutex
	pods                []*fakeReplica
	creations, rollouts int
	firstEviction       time.Time
}

type fakeReplica struct {
	name           string
	began, deleted time.Time
	start          time.Duration
	events         record.Events
	attempts       record.Attempts
	lossy          bool
}

const (
	// livenessKills is when a liveness probe with default settings kills an app that has not started.
	livenessKills = 25 * time.Second
	stopping      = 2 * time.Second
)

func (c *fakeCluster) Environment() drill.Environment {
	env := drill.Environment{Image: true, OwnCommand: true, Cluster: true, Upgrade: c.upgrade, SideBySide: true}
	if env.Dependencies = []string{"db"}; c.ephemeral {
		env.Ephemeral = env.Dependencies
	}
	if c.headless {
		env.Headless = env.Dependencies
	}
	return env
}

func (c *fakeCluster) add(began time.Time, start time.Duration, protected bool) *fakeReplica {
	r := &fakeReplica{name: fmt.Sprint("web-", len(c.pods)), began: began, start: start}
	r.events = record.Events{
		{Time: began, Container: "app", Reason: pod.Started}, {Time: began.Add(start), Reason: pod.Ready},
	}
	liveness := drill.ProbeID{Container: "app", Kind: health.Liveness}
	if at := began.Add(livenessKills); start > livenessKills && !protected {
		r.events[1] = record.Event{
			Time: at, Container: "app", Reason: pod.Killing, Cause: health.Liveness, Unplanned: true, Age: livenessKills,
		}
		r.attempts = record.Attempts{{Probe: liveness, Began: at, Outcome: probe.Failure, Fault: record.Refused}}
	}
	c.pods = append(c.pods, r)
	return r
}

func (c *fakeCluster) create(protected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Second
	if c.starts != nil {
		start = c.starts[min(c.creations, len(c.starts)-1)]
	}
	c.pods, c.creations = nil, c.creations+1
	for range c.wanted {
		c.add(time.Now(), start, protected)
	}
	for i := range c.timeouts {
		c.pods[0].attempts = append(c.pods[0].attempts, record.Attempt{
			Probe: drill.ProbeID{Container: "app", Kind: health.Readiness}, Outcome: probe.Failure, Fault: record.TimedOut,
			Began: time.Now().Add(time.Duration(i+1) * 5 * time.Second), Elapsed: time.Second, Message: "timeout",
		})
	}
}

// replace reports whether the new pod will turn Ready.
func (c *fakeCluster) replace(at time.Time) bool {
	r := c.add(at, time.Second, false)
	switch exit := (record.Event{Time: at, Container: "app", Reason: pod.Exited, Code: 1, Unplanned: true}); {
	case c.newPodsPending:
		r.events = nil
	case c.newPodsCrash:
		r.events = record.Events{r.events[0], exit, r.events[0], exit}
	}
	return !c.newPodsPending && !c.newPodsCrash
}

func (c *fakeCluster) Install(context.Context, scenario.Version) (*record.HookFailure, error) {
	c.create(false)
	return c.hook, nil
}

func (c *fakeCluster) Recreate(_ context.Context, given *corev1.Pod) error {
	c.create(given.Spec.Containers[0].StartupProbe != nil)
	return nil
}

func (c *fakeCluster) Upgrade(ctx context.Context) (*record.HookFailure, string, error) {
	if c.refusal != "" {
		return nil, c.refusal, nil
	}
	return nil, "", c.Roll(ctx)
}

func (c *fakeCluster) Roll(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := time.Now()
	c.rollouts++
	for _, old := range slices.Clone(c.pods) {
		if old.deleted.IsZero() {
			if !c.replace(at) {
				break
			}
			at = at.Add(time.Second)
			old.deleted, old.lossy = at, c.rollouts == c.lossyRollout
		}
	}
	return nil
}

func (c *fakeCluster) Evict(_ context.Context, replica *record.Replica) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.firstEviction.IsZero() {
		c.firstEviction = time.Now()
	}
	if time.Since(c.firstEviction) < c.budgetFor {
		return "the budget needs more pods", nil
	}
	c.pods[slices.IndexFunc(c.pods, func(r *fakeReplica) bool { return r.name == replica.Name })].deleted = time.Now()
	c.replace(time.Now())
	return "", nil
}

func (c *fakeCluster) Replicas() (record.Replicas, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all, now := record.Replicas{Wanted: c.wanted, Obstacle: c.obstacle}, time.Now()
	for _, r := range c.pods {
		if r.began.After(now) || c.obstacle != nil {
			continue
		}
		p := &record.Pod{
			Began: r.began, Until: now, Containers: map[string]record.Container{"app": {StartupTook: r.start}},
			Events:   slices.DeleteFunc(slices.Clone(r.events), func(e record.Event) bool { return e.Time.After(now) }),
			Attempts: r.attempts.Where(func(a record.Attempt) bool { return !a.End().After(now) }),
		}
		replica := &record.Replica{Name: r.name, UID: r.name, Pod: p}
		if !r.deleted.IsZero() && !r.deleted.After(now) {
			replica.DeletedAt, p.Ended = r.deleted, now.Sub(r.deleted) > stopping
			p.Events = append(p.Events, record.Event{Time: r.deleted, Container: "app", Reason: pod.Killing})
		}
		all.Pods = append(all.Pods, replica)
	}
	return all, nil
}

func (c *fakeCluster) Services() traffic.Target {
	return traffic.Target{IP: "10.96.0.2", Dial: func(context.Context, string, string) (net.Conn, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		// That is shorter than the pause between two requests of a client.
		const lag = 120 * time.Millisecond
		for _, r := range c.pods {
			if since := time.Since(r.deleted); r.lossy && since >= 0 && since < lag {
				return nil, syscall.ECONNREFUSED
			}
		}
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			for requests := bufio.NewReader(server); ; {
				if _, err := http.ReadRequest(requests); err != nil {
					return
				}
				_, _ = io.WriteString(server, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		}()
		return client, nil
	}}
}

func (c *fakeCluster) Unready() string                        { return c.unready }
func (c *fakeCluster) Missing() *record.Missing               { return c.missing }
func (c *fakeCluster) DependencyTrouble(time.Time) string     { return c.trouble }
func (c *fakeCluster) Explain(context.Context) []record.Cause { return nil }

func (c *fakeCluster) RemoveDependencies(context.Context, []string) error {
	c.node.removed.Store(true)
	return nil
}

func (c *fakeCluster) RestoreDependencies(context.Context, []string) error {
	c.node.removed.Store(c.ephemeral)
	return nil
}

func (c *fakeCluster) TryPreStop(context.Context, string) (record.Hook, string, error) {
	panic("no app here has an exec hook")
}
