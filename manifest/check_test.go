package manifest

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

func TestProbeCommandsExpandOnlyLiteralValues(t *testing.T) {
	c := &corev1.Container{
		Env: []corev1.EnvVar{
			{Name: "A", Value: "old"}, {Name: "A", Value: "one"}, {Name: "B", Value: "$(A)"},
			{Name: "FROM", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}},
		},
	}
	handler := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"$(A)", "$(B)", "<$(FROM)>", "$(OTHER)", "$$(A)", "$A"}}}
	got := Prober(c, handler, Target{}).(*probe.Exec).Command
	if want := []string{"one", "$(A)", "<>", "$(OTHER)", "$(A)", "$A"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANamedPortIsTheFirstOfThatName(t *testing.T) {
	c := &corev1.Container{Ports: []corev1.ContainerPort{{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP}, {Name: "dns", ContainerPort: 54}}}
	if port, err := ResolvePort(c, intstr.FromString("dns")); port != 53 || err != nil {
		t.Errorf("got %d, %v", port, err)
	}
}

func TestTheLongestSettingsDoNotOverflow(t *testing.T) {
	const most = 1<<31 - 1
	c := &corev1.Container{LivenessProbe: &corev1.Probe{PeriodSeconds: most, FailureThreshold: most, TerminationGracePeriodSeconds: new(int64(1<<63 - 1))}}
	f := Plan(&corev1.PodSpec{}, c).Forecast()
	if longest := (health.Range{Min: time.Duration(1<<63 - 1), Max: time.Duration(1<<63 - 1)}); *f.RestartAfter != longest || *f.StartBudget != longest {
		t.Errorf("got %v and %v", *f.RestartAfter, *f.StartBudget)
	}
}
