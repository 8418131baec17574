package health_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

func always(outcome probe.Outcome, message string) probe.Prober {
	return probe.Func(func(context.Context, time.Duration) probe.Result {
		return probe.Result{Outcome: outcome, Message: message}
	})
}

func ExampleMonitor() {
	condemned := make(chan health.Kind, 1)
	m := &health.Monitor{
		Checks:    health.Checks{Liveness: &health.Check{Prober: always(probe.Failure, ""), Period: time.Millisecond}},
		OnAttempt: func(a health.Attempt) { fmt.Println(a.Result.Outcome, a.Streak, "of", a.Threshold) },
		OnChange: func(s health.Status) {
			if s.Failed != 0 {
				condemned <- s.Failed
			}
		},
	}
	defer m.Start(context.Background())()
	m.Up(time.Now())
	fmt.Println("killed by", <-condemned)
	// Output:
	// failure 1 of 3
	// failure 2 of 3
	// failure 3 of 3
	// killed by liveness
}

func ExamplePlan_Forecast() {
	defaults := health.Plan{Checks: health.Checks{Liveness: &health.Check{}}, Grace: 30 * time.Second}
	f := defaults.Forecast()
	fmt.Println("time to start:", *f.StartBudget)
	fmt.Println("from a hang to the restart:", *f.RestartAfter)
	// Output:
	// time to start: {20s 30s}
	// from a hang to the restart: {20s 1m1s}
}

func ExampleAllOf() {
	ready := health.AllOf{
		{Name: "cache", Prober: always(probe.Success, "")},
		{Name: "database", Prober: always(probe.Failure, "connection refused")},
		{Name: "queue", Prober: always(probe.Error, "no such program")},
	}
	fmt.Println(ready.Probe(context.Background(), 0).Message)

	reply := httptest.NewRecorder()
	ready.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/readyz?verbose", nil))
	fmt.Print(reply.Code, "\n", reply.Body)
	// Output:
	// database: connection refused
	// 503
	// [+]cache ok
	// [-]database failed
	// [-]queue failed
	// database failed
}
