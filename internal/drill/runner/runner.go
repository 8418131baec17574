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
	// needsAttempts is true if the drill needs [drill.Environment.Attempts].
	needsAttempts bool
	// scenario is called with the containers whose result the timed starts leave open, if there is any.
	scenario func(*scenario.Recorder, context.Context, []*drill.Container) error
	judge    func(*drill.Subject, *record.Set, *drill.Container) *drill.Result
}

// drills are in the order in which they are reported.
var drills = []entry{
	{drill.Start, (*drill.Subject).Probed, false, (*scenario.Recorder).Watch, judge.Start},
	{drill.Latency, (*drill.Subject).Probed, true, (*scenario.Recorder).Watch, judge.Latency},
	{drill.Hang, (*drill.Subject).Probed, true, (*scenario.Recorder).Hang, judge.Hang},
	{drill.Outage, (*drill.Subject).Probed, false, (*scenario.Recorder).Outage, judge.Outage},
	{drill.Shutdown, (*drill.Subject).LongRunning, false, (*scenario.Recorder).Shutdown, judge.Shutdown},
	{drill.Rollout, server, false, (*scenario.Recorder).Rollout, judge.Rollout},
}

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
		err = recorder.TimeStarts(ctx)
		recorder.Tell(drill.Progress{Drill: drill.Start, Done: true})
	}
	took = map[drill.Name]time.Duration{drill.Start: time.Since(began)}
	waiting, times := open(s, &recorder.Records), make([]time.Duration, len(drills))
	var work []func(context.Context) error
	for i, d := range drills {
		if containers := waiting[d.name]; containers != nil && err == nil {
			work = append(work, func(ctx context.Context) error {
				defer recorder.Tell(drill.Progress{Drill: d.name, Done: true})
				defer func(began time.Time) { times[i] = time.Since(began) }(time.Now())
				return d.scenario(recorder, ctx, containers)
			})
		}
	}
	if err = errors.Join(err, recorder.Together(ctx, work...)); ctx.Err() != nil && errors.Is(err, ctx.Err()) {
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
			switch {
			case !s.Options.Selects(d.name):
			case d.needsAttempts && !s.Env.Attempts:
				r := drill.NewResult(d.name, c)
				r.Conclude(drill.Skipped, drill.Unsupported, "probe attempts cannot be seen where this pod runs")
				results = append(results, r)
			default:
				results = append(results, judge.ForWholeApp(records, d.judge(s, records, c)))
			}
		}
	}
	return results
}
