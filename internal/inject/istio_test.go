package inject

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

const istioRoute = "/app-health/web/readyz"

// withIstioProxy adds Istio's proxy, with the readiness probe that Istio has replaced.
func withIstioProxy(text, path string, port int) string {
	return text + fmt.Sprintf("  - name: istio-proxy\n    image: proxy:1\n    env:\n    - name: ISTIO_KUBE_APP_PROBERS\n      value: '{%q:{\"httpGet\":{\"path\":%q,\"port\":%d}}}'\n", istioRoute, path, port)
}

// relayedThenRewritten is a pod that Istio has rewritten after inject.
func relayedThenRewritten(t *testing.T, probe string) string {
	t.Helper()
	before, after, _ := strings.Cut(injected(t, podWith(probe), everything), "\n  containers:")
	return withIstioProxy(before+"\n  containers:"+strings.Replace(after, "15099", "15020", 1), istioRoute, 15099)
}

func TestOriginalSeesThroughIstio(t *testing.T) {
	for _, probe := range []string{h2c, "readinessProbe: {tcpSocket: {port: 80}}", "readinessProbe: {grpc: {port: 80, mode: TLS}}"} {
		got, _ := Original(manifest.Parse("in.yaml", []byte(relayedThenRewritten(t, probe))).Workloads[0].Pod)
		want, _ := Original(manifest.Parse("in.yaml", []byte(injected(t, podWith(probe), everything))).Workloads[0].Pod)
		if got, want := got.Spec.Containers[0].ReadinessProbe, want.Spec.Containers[0].ReadinessProbe; !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestProbeThatIstioHasRewrittenIsRefused(t *testing.T) {
	const want = "readinessProbe has been rewritten by Istio"
	both := relayedThenRewritten(t, h2c)
	if _, err := Undo("in.yaml", []byte(both)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("undo: %v", err)
	}
	istioAlone := withIstioProxy(podWith(strings.NewReplacer("/up", istioRoute, "80", "15020").Replace(h2c)), "/up", 80)
	for _, text := range []string{both, istioAlone} {
		if _, err := Inject("in.yaml", []byte(text), needed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v for\n%s", err, text)
		}
	}
}

// Istio's proxy answers plain HTTP, so the relay can pass such a probe on to it.
func TestPlainProbeCanBeRelayedToIstio(t *testing.T) {
	text := withIstioProxy(podWith("readinessProbe: {httpGet: {path: "+istioRoute+", port: 15020}}"), "/up", 80)
	if got := stored(t, roundTrip(t, text, everything)); !strings.Contains(got, `"port":15020`) {
		t.Errorf("stored %s", got)
	}
}
