package fix_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
)

func TestOnlyWhatTheOldestVersionAcceptsIsWritten(t *testing.T) {
	sleep := &fix.Suggestion{Container: "app", PreStopSleep: 5}
	grace := &fix.Suggestion{Container: "app", Changes: []fix.Change{{Probe: health.Liveness, Field: fix.Grace, To: 5}}}
	for _, c := range []struct {
		suggestion *fix.Suggestion
		oldest     kubeversion.Version
		hasSleep   bool
		want       string
	}{
		{sleep, 30, false, "sleep: {seconds: 5}"},
		{sleep, 29, true, `exec: {command: ["sleep", "5"]}`},
		{sleep, 29, false, "has no sleep program"},
		{grace, 25, false, "terminationGracePeriodSeconds: 5"},
		{grace, 24, false, "1.24 has no grace period for a probe"},
	} {
		name := save(t, "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: i, livenessProbe: {tcpSocket: {port: 80}}}]}}")
		in := load(t, name)
		w := in.Workloads[0]
		spec := &podspec.Spec{Pod: w.Pod.DeepCopy(), Workload: w, Versions: kubeversion.Range{Oldest: c.oldest}}
		err := c.suggestion.CheckVersion(spec, func(string) (bool, error) { return c.hasSleep, nil })
		if err == nil {
			f := fix.New(spec)
			f.Add(c.suggestion)
			written := must(fix.NewEditor(in).Write(t.Context(), f))
			checkPod(t, "the file", []byte(read(t, name)), written.Spec.Pod)
		}
		if got := fmt.Sprint(err, read(t, name)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.oldest, got, c.want)
		}
	}
}
