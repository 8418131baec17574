//go:build unix

// Package runner lists the drills, and runs them on one workload.
package runner

import (
	"context"
	"errors"
	"time"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/judge"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
)

// An entry is one drill.
type entry struct {
	name drill.Name
	// containers returns those that get a result of their own.
	containers func(*drill.Subject) []*drill.Container
	method     method
	// onReplicas, if it is set, takes the place of method in a cluster. Its scenario acts on
	// the workload's own replicas, so it runs alone, before those that have pods of their own.
	onReplicas *method
}

// A method is how a drill is made.
type method struct {
	// scenario is called with the containers whose result the start leaves open, if there is any.
	scenario func(*scenario.Recorder, context.Context, []*drill.Container) error
	judge    func(*drill.Subject, *record.Set, *drill.Container) *drill.Result
}

type scenarios = *scenario.Recorder

// drills are in the order in which they are reported.
var drills = []entry{
	{drill.Start, probed, method{scenarios.Watch, judge.Start}, &method{scenarios.WatchReplicas, judge.Start}},
	{drill.Latency, probed, method{scenarios.Watch, judge.Latency},
		&method{scenarios.WatchReplicas, judge.LatencyInCluster}},
	{drill.Hang, probed, method{scenarios.Hang, judge.Hang}, nil},
	{drill.Outage, probed, method{scenarios.Outage, judge.Outage}, nil},
	{drill.Shutdown, (*drill.Subject).LongRunning, method{scenarios.Shutdown, judge.Shutdown}, nil},
	{drill.Rollout, server, method{scenarios.Rollout, judge.Rollout},
		&method{scenarios.RollReplicas, judge.RolloutInCluster}},
	{drill.Drain, server, method{nil, judge.Drain}, &method{scenarios.Drain, judge.Drain}},
}

func (d entry) methodFor(s *drill.Subject) (m method, onReplicas bool) {
	if s.Env.Cluster && d.onReplicas != nil {
		return *d.onReplicas, true
	}
	return d.method, false
}

func probed(s *drill.Subject) []*drill.Container { return s.Probed() }

func server(s *drill.Subject) []*drill.Container { return []*drill.Container{s.Server()} }

// Names returns the drills in the order in which they are reported.
func Names() (names []drill.Name) {
	for _, d := range drills {
		names = append(names, d.name)
	}
	return names
}

// Run runs the drills, and returns their results by drill and container. If ctx
// ends, or there is an error, those without a verdict are unjudged. By the time
// Run returns, the app is thawed and stopped, and an outage is over.
func Run(
	ctx context.Context, spec *podspec.Spec, backend scenario.Backend, options drill.Options,
) ([]*drill.Result, error) {
	s := drill.NewSubject(spec, options, backend.Environment())
	records, took, err := Record(ctx, s, backend)
	results, redactor := Judge(s, records), secrets.Redactor(spec)
	for _, r := range results {
		switch {
		case r.Open() && ctx.Err() != nil:
			r.Conclude(drill.Unjudged, drill.Interrupted, "interrupted")
		case r.Open():
			r.Conclude(drill.Unjudged, drill.Error, "an error stopped the drills")
		}
		r.Took, r.Message = took[r.Drill], redactor.String(r.Message)
		for i, hint := range r.Hints {
			r.Hints[i] = redactor.String(hint)
		}
	}
	return results, err
}

// Record runs the scenarios that the judges need, and also returns how long each took.
// The end of ctx is no error.
func Record(
	ctx context.Context, s *drill.Subject, backend scenario.Backend,
) (_ *record.Set, took map[drill.Name]time.Duration, err error) {
	recorder, began := scenario.NewRecorder(s, backend), time.Now()
	if len(open(s, &recorder.Records)) > 0 {
		if s.Env.Cluster {
			err = recorder.Install(ctx)
		} else {
			err = recorder.TimeStarts(ctx)
		}
		recorder.Tell(drill.Progress{Drill: drill.Start, Done: true})
	}
	took = map[drill.Name]time.Duration{drill.Start: time.Since(began)}
	waiting, times := open(s, &recorder.Records), make([]time.Duration, len(drills))
	var work []func(context.Context) error
	for i, d := range drills {
		m, onReplicas := d.methodFor(s)
		run := func(ctx context.Context) error {
			defer recorder.Tell(drill.Progress{Drill: d.name, Done: true})
			defer func(began time.Time) { times[i] = time.Since(began) }(time.Now())
			return m.scenario(recorder, ctx, waiting[d.name])
		}
		switch {
		case waiting[d.name] == nil || err != nil:
		case onReplicas:
			err = run(ctx)
		default:
			work = append(work, run)
		}
	}
	if err == nil {
		err = recorder.Together(ctx, work...)
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil
	}
	for i, d := range drills {
		took[d.name] += times[i]
	}
	return &recorder.Records, took, errors.Join(err, recorder.CleanupErr())
}

// open returns the containers that have no verdict yet, by drill.
func open(s *drill.Subject, records *record.Set) map[drill.Name][]*drill.Container {
	containers := map[drill.Name][]*drill.Container{}
	for _, r := range Judge(s, records) {
		if r.Open() {
			containers[r.Drill] = append(containers[r.Drill], s.Container(r.Container))
		}
	}
	return containers
}

// Judge gives the results that follow from the records. One that needs a further record is open.
func Judge(s *drill.Subject, records *record.Set) (results []*drill.Result) {
	for _, d := range drills {
		for _, c := range d.containers(s) {
			if m, _ := d.methodFor(s); s.Options.Selects(d.name) {
				results = append(results, judge.ForWholeApp(records, m.judge(s, records, c)))
			}
		}
	}
	return results
}
