//go:build unix

package scenario

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/stall"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

const (
	// maxPauses is how often a trial is made again after Sonde stood still, and
	// maxBusy how often after other programs took the machine.
	maxPauses, maxBusy = 3, 1
	// maxStartTurn bounds how long one pod's start holds up the next.
	maxStartTurn = 10 * time.Second
)

// A Recorder runs the scenarios on one workload. Call TimeStarts or Install first. The others
// may then run at the same time, since each writes only its own records.
type Recorder struct {
	Records record.Set

	subject *drill.Subject
	backend Backend
	// cluster is the backend, or nil if that is none. givenPod is the pod that runs there.
	cluster  Cluster
	givenPod *corev1.Pod
	// traffic is the subject's, with the requests that the first start found.
	traffic  traffic.Plan
	redactor *redact.Redactor
	// pauses notices that Sonde stood still, as after Ctrl-Z, for the shortest timeout of a probe.
	pauses stall.Detector
	// slots has room for the pods that may run at the same time, and turns for those
	// that may start, because a start takes more CPU than anything else that they do.
	slots, turns *semaphore.Weighted
	watched      atomic.Bool

	mu         sync.Mutex // guards cleanupErr, and Records.Freezes
	cleanupErr error
}

// NewRecorder returns a recorder with no records.
func NewRecorder(subject *drill.Subject, backend Backend) *Recorder {
	cluster, _ := backend.(Cluster)
	turns := max(runtime.NumCPU()/2, 1)
	if cluster != nil { // its pods do not use this machine's processors
		turns = subject.Options.Jobs
	}
	return &Recorder{
		cluster: cluster,
		Records: record.Set{Freezes: map[string]*record.Freeze{}},
		subject: subject, backend: backend, traffic: subject.Traffic, redactor: secrets.Redactor(subject.Spec),
		givenPod: subject.Spec.Pod,
		pauses:   stall.Detector{Least: time.Second},
		slots:    semaphore.NewWeighted(int64(subject.Options.Jobs)),
		turns:    semaphore.NewWeighted(int64(turns)),
	}
}

// CleanupErr returns what went wrong in cleaning up. It does not spoil the records.
func (r *Recorder) CleanupErr() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cleanupErr
}

func (r *Recorder) cleanupFailed(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanupErr = errors.Join(r.cleanupErr, err)
}

// Together runs the work side by side, or in order if only one pod may run. The
// first error ends all of it.
func (r *Recorder) Together(ctx context.Context, work ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	if r.subject.Options.Jobs == 1 {
		group.SetLimit(1)
	}
	for _, f := range work {
		group.Go(func() error { return f(ctx) })
	}
	return group.Wait()
}

// Tell passes on news of a drill.
func (r *Recorder) Tell(p drill.Progress) {
	if tell := r.subject.Options.Progress; tell != nil {
		p.Step, p.News, p.Note = r.redactor.String(p.Step), r.redactor.String(p.News), r.redactor.String(p.Note)
		tell(p)
	}
}

// A script says how to make one record of type T.
type script[T any] struct {
	drill drill.Name
	// pod gives the deployment its pod.
	pod        func(variants) *corev1.Pod
	deployment Deployment
	// throughServices is true if the script acts on all replicas in a cluster, and gets no pod of its own.
	throughServices bool
	// avoid holds the doubts that even the first trial must not raise.
	avoid record.Doubts
	act   func(context.Context, *trial) T
	// suspects returns the doubts that could explain what went wrong in the record.
	suspects func(T) record.Doubts
}

// repeat makes trials of the script until the record is not in doubt, or until more
// trials would not help.
func repeat[T any](ctx context.Context, r *Recorder, s script[T]) (T, error) {
	for pauses, busy := 0, 0; ; {
		value, t, err := once(ctx, r, s)
		step := "measuring again, because Sonde was paused"
		switch {
		case ctx.Err() != nil:
			return value, ctx.Err()
		case t.paused:
			if pauses++; pauses > maxPauses {
				return value, text.Hint(
					fmt.Errorf("each try at the %s drill was spoilt, because Sonde stood still for a second or more", s.drill),
					"the machine is overloaded, or Sonde was stopped: run it again, with --jobs 1 or on a quieter machine")
			}
		case err != nil:
			return value, err
		default:
			doubts := t.doubts(s.suspects(value))
			machine := doubts & (record.Busy | record.NoMemory)
			if doubts == machine {
				if busy++; machine == 0 || busy > maxBusy {
					t.seen.Doubts = machine
					return value, nil
				}
			}
			s.avoid |= doubts
			step = "confirming " + confirmation(doubts)
		}
		r.Tell(drill.Progress{Drill: s.drill, Step: step})
	}
}

func confirmation(doubts record.Doubts) string {
	switch {
	case doubts.Has(record.ShortDelays):
		return "with the full initial delays"
	case doubts.Has(record.Polled):
		return "with each probe at its own period"
	case doubts.Has(record.Crowded):
		return "with no other pod running"
	case doubts.Has(record.Busy | record.NoMemory):
		return "because the machine was busy"
	}
	return "with a new pod"
}

// once makes one trial, and closes its pod.
func once[T any](ctx context.Context, r *Recorder, s script[T]) (value T, t *trial, err error) {
	t = &trial{recorder: r, subject: r.subject, drill: s.drill, avoid: s.avoid, changed: make(chan struct{}, 1)}
	slots := int64(1)
	if s.avoid.Has(record.Crowded) {
		slots = int64(r.subject.Options.Jobs)
	}
	if err := r.slots.Acquire(ctx, slots); err != nil {
		return value, t, err
	}
	defer r.slots.Release(slots)
	if err := r.turns.Acquire(ctx, 1); err != nil {
		return value, t, err
	}
	endTurn := sync.OnceFunc(func() { r.turns.Release(1) })
	defer endTurn()
	release, err := r.subject.Options.Pool.Admit(ctx, &r.subject.Spec.Pod.Spec, s.avoid.Has(record.Crowded))
	if err != nil {
		return value, t, err
	}
	defer func() { t.crowded = release() }()

	t.variants = variants{r.subject, r.Records.Starts, s.avoid.Has(record.ShortDelays) || r.cluster != nil, r.givenPod}
	t.deployment = s.deployment
	t.deployment.Pod, t.deployment.OnChange = s.pod(t.variants), t.wake
	if s.throughServices {
		t.attach(newServices(r.cluster, t.deployment.Traffic))
	} else if pod, err := r.backend.Deploy(ctx, t.deployment); err != nil {
		return value, t, err
	} else {
		t.attach(pod)
	}
	if starts := r.Records.Starts; starts != nil {
		defer time.AfterFunc(min(starts[0].Took, maxStartTurn), endTurn).Stop()
	}
	t.pauseMark, t.seen = r.pauses.Begin(), &record.Pod{}
	t.refresh()
	value = s.act(ctx, t)
	t.paused = r.pauses.End(t.pauseMark)
	r.cleanupFailed(t.target.Close(t.seen))
	t.seen.Unsteady, t.seen.LoadFailure = t.unsteady, t.loadFailure
	return value, t, t.err
}
