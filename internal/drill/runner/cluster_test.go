//go:build unix

package runner_test

import (
	"cmp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/runner"
)

func TestDrillsOnReplicas(t *testing.T) {
	const s = time.Second
	lacking := func(reason drill.Reason, need record.Need) *record.Missing {
		return &record.Missing{Reason: reason, Need: need, Cause: "something is missing"}
	}
	for name, tc := range map[string]struct {
		faults             clusterFaults
		replicas           int
		upgrade            bool
		kind, flags        string
		drills, want, says string
	}{
		"sound": {
			drills: "start latency rollout drain", want: "pass skipped:NoTimeouts pass pass", says: "3 rollouts of 2 replicas",
		},
		"a short loss in the last sample": {
			faults: clusterFaults{lossyRollout: 3}, drills: "rollout", want: "fail:RequestsLost", says: "3 rollouts",
		},
		"a loss beside a dependency in trouble": {
			faults: clusterFaults{lossyRollout: 1, trouble: "db crashed"}, drills: "rollout", want: "unjudged:DependencyUnwell",
		},
		"a DaemonSet on one node": {
			kind: "DaemonSet", replicas: 1, faults: clusterFaults{lossyRollout: 1}, drills: "rollout drain",
			want: "unjudged:NoRoom skipped:NotRolledOut",
		},
		"new pods crash": {
			faults: clusterFaults{newPodsCrash: true}, drills: "rollout drain", want: "fail:NewPodNotReady fail:NewPodNotReady",
		},
		"new pods crash for want of a CRD": {
			faults: clusterFaults{newPodsCrash: true, missing: lacking(drill.NeedsClusterObjects, record.Likely)},
			drills: "rollout", want: "unjudged:NeedsClusterObjects",
		},
		"new pods never begin": {
			faults: clusterFaults{newPodsPending: true}, drills: "rollout", want: "unjudged:LimitReached",
		},
		"a budget that relents": {faults: clusterFaults{budgetFor: 40 * s}, drills: "drain", want: "pass"},
		"a budget that does not": {
			faults: clusterFaults{budgetFor: time.Hour}, drills: "drain", want: "fail:EvictionBlocked",
		},
		"a budget that counts other pods": {
			faults: clusterFaults{budgetFor: time.Hour, unready: "db"}, drills: "drain", want: "unjudged:NotSteady",
		},
		"one replica is down in a drain by design": {
			replicas: 1, drills: "drain", want: "pass", says: "no requests were tried",
		},
		"a slow start hides no other fault": {
			faults: clusterFaults{starts: []time.Duration{50 * s}, lossyRollout: 1}, drills: "start rollout",
			want: "fail:SlowStart fail:RequestsLost", says: "needs 50 s",
		},
		"one slow start": {
			faults: clusterFaults{starts: []time.Duration{50 * s, s}}, drills: "start", want: "pass", says: "did not come again",
		},
		"each first start on a new claim is slow": {
			faults: clusterFaults{starts: []time.Duration{50 * s, s, 50 * s, s}}, drills: "start", want: "fail:KilledByProbe",
		},
		"an outage":                  {drills: "outage", want: "pass", says: `while "db" is gone`},
		"no recovery from a removal": {flags: "-no-reconnect", drills: "outage", want: "fail:NoRecovery"},
		"the data is lost in a removal": {
			faults: clusterFaults{ephemeral: true}, drills: "outage", want: "pass", says: "lost all data",
		},
		"lost data hides no fault": {
			faults: clusterFaults{ephemeral: true}, flags: "-no-reconnect", drills: "outage", want: "fail:NoRecovery",
		},
		"lost data and a new address cannot be told apart": {
			faults: clusterFaults{ephemeral: true, headless: true}, drills: "outage", want: "unjudged:DependencyUnwell",
		},
		"one timeout": {
			faults: clusterFaults{timeouts: 1}, drills: "latency", want: "skipped:NoTimeouts", says: "one timeout",
		},
		"two timeouts": {faults: clusterFaults{timeouts: 2}, drills: "latency", want: "fail:SlowProbe"},
		"no room": {
			faults: clusterFaults{obstacle: lacking(drill.NoRoom, record.Certain)}, drills: "start hang rollout",
			want: "unjudged:NoRoom unjudged:NoRoom unjudged:NoRoom",
		},
		"a hook fails": {
			faults: clusterFaults{hook: &record.HookFailure{Message: "the hook failed"}}, drills: "start hang",
			want: "fail:HookFailed unjudged:NotStarted",
		},
		"an upgrade": {upgrade: true, drills: "rollout drain", want: "pass pass", says: "the upgrade loses none"},
		"an upgrade that is refused": {
			upgrade: true, faults: clusterFaults{refusal: "immutable"}, drills: "rollout drain",
			want: "fail:UpgradeRefused pass",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				app := testCase{fields: bothProbes, service: toPort8080, controller: "replicas: 2"}
				app.flags, app.fields = "-drain "+tc.flags, app.fields+", lifecycle: {preStop: {sleep: {seconds: 5}}}"
				if tc.kind != "" {
					app.kind, app.controller = tc.kind, ""
				}
				spec, options := specOf(t, app.manifests()), drill.Options{}
				options.Traffic.None = tc.faults.newPodsPending // ten minutes of requests take long, even in virtual time
				for name := range strings.FieldsSeq(tc.drills) {
					options.Drills = append(options.Drills, drill.Name(name))
				}
				node := &fakeNode{traits: inImage, starts: map[string]int{}}
				results, err := runner.Run(t.Context(), spec, &fakeCluster{
					Backend: local.New(spec, node, false), node: node, clusterFaults: tc.faults,
					upgrade: tc.upgrade, wanted: cmp.Or(tc.replicas, 2),
				}, options)
				time.Sleep(time.Minute) // for the fake servers' connections to end
				got, said := outcomes(results), allText(results)
				if err != nil || got != tc.want || !strings.Contains(said, tc.says) {
					t.Errorf("got %s and %v, want %s with %q:\n%s", got, err, tc.want, tc.says, said)
				}
			})
		})
	}
}
