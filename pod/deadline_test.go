package pod

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
)

func TestActiveDeadline(t *testing.T) {
	virtual(t, "it counts init containers, and fails a pod that exits with 0", func(t *testing.T) {
		r := newRig(t, `activeDeadlineSeconds: 10, initContainers: [{name: init}], containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 2}}}}]`,
			map[string]app{"init": {lifetime: 4 * s, codes: []int{0}}}).run()
		if status := r.at(60 * s); status.Phase != corev1.PodFailed || status.Reason != "DeadlineExceeded" {
			t.Errorf("%+v", status)
		}
		r.expect("4 init Exited, 10 DeadlineExceeded, 10 app Killing, 12 app Exited", DeadlineExceeded, Killing, Exited)
		r.expectMessage(DeadlineExceeded, "Pod was active on the node longer than the specified deadline")
	})
	virtual(t, "a pod that ends in time succeeds", func(t *testing.T) {
		r := newRig(t, `activeDeadlineSeconds: 10, restartPolicy: Never, containers: [{name: app}]`, map[string]app{"app": {lifetime: 9 * s, codes: []int{0}}}).run()
		r.at(60 * s)
		r.expectPhase(corev1.PodSucceeded)
		r.expect("", DeadlineExceeded)
	})
}

func TestAnExitNamesTheExecProbeThatWasRunning(t *testing.T) {
	for command, want := range map[string]health.Kind{`sleep, "5"`: health.Liveness, `"true"`: 0} {
		virtual(t, command, func(t *testing.T) {
			r := newRig(t, `restartPolicy: Never, containers: [{name: app, livenessProbe: {exec: {command: [`+command+`]}, timeoutSeconds: 9}}]`,
				map[string]app{"app": {lifetime: 12 * s, codes: []int{137}}}).run()
			r.at(20 * s)
			// The command ends with the container, and either may be reported first.
			killedFirst := len(r.with(Probed)) > 0 && r.with(Probed)[0].Attempt.Result.Code == 137
			if got := r.with(Exited)[0].ExecProbe; got != want && (got != 0 || !killedFirst) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
