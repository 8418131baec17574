package generate

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

const (
	startupPeriod, livenessPeriod, readinessPeriod = 2 * time.Second, 10 * time.Second, 5 * time.Second
	failureThreshold                               = 3

	// A node under load, or a CPU limit, makes a start several times slower. A long
	// budget costs nothing, since the startup probe ends at its first pass.
	startMargin      = 5
	leastStartBudget = time.Minute

	// preStopSleep covers the time that Services and load balancers take to stop
	// sending requests to a deleted pod.
	preStopSleep = 5 * time.Second
)

// An Addition is a value to put in a pod spec, with the evidence for it.
type Addition struct {
	// Path starts at the pod spec.
	Path  manifest.Path
	Value any
	// Evidence has one sentence for each line of the comment.
	Evidence []string
}

// Probes returns what the container lacks of three probes and a preStop sleep.
func Probes(spec *podspec.Spec, container string, f *discover.Findings) (additions []Addition) {
	written := podspec.Container(&spec.Workload.Pod.Spec, container)
	add := func(key string, c *discover.Check, period time.Duration, threshold int32, evidence ...string) {
		additions = append(additions, Addition{spec.Path(container).Key(key), &corev1.Probe{
			ProbeHandler:   handler(c, podspec.Container(&spec.Pod.Spec, container), written),
			TimeoutSeconds: seconds(c.Timeout()), PeriodSeconds: seconds(period), FailureThreshold: threshold,
		}, evidence})
	}
	live, ready := f.Liveness(), f.Readiness()
	// A startup probe restarts the app too, so it must not need a dependency either.
	if live != nil && written.StartupProbe == nil {
		budget := max(leastStartBudget, (startMargin*live.PassedAfter + 10*time.Second - 1).Truncate(10*time.Second))
		add("startupProbe", live, startupPeriod, int32(budget/startupPeriod),
			fmt.Sprintf("This check first passed after %s. The app gets %s to start.", text.Seconds(live.PassedAfter), text.Seconds(budget)))
	}
	if live != nil && written.LivenessProbe == nil {
		add("livenessProbe", live, livenessPeriod, failureThreshold, slices.Concat(origin(live), livenessEvidence(live, f))...)
	}
	if written.ReadinessProbe == nil {
		add("readinessProbe", ready, readinessPeriod, failureThreshold, slices.Concat(origin(ready), readinessEvidence(ready, f))...)
	}
	if len(f.Ports) > 0 && (written.Lifecycle == nil || written.Lifecycle.PreStop == nil) {
		additions = append(additions, Addition{
			spec.Path(container).Key("lifecycle", "preStop"), corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(seconds(preStopSleep))}},
			[]string{"Requests still arrive for a moment after a pod is deleted. The sleep action needs Kubernetes 1.30."},
		})
		if grace := manifest.Grace(&spec.Workload.Pod.Spec, nil); grace < 2*preStopSleep {
			additions = append(additions, Addition{
				manifest.Path{}.Key("terminationGracePeriodSeconds"), seconds(grace + preStopSleep),
				[]string{fmt.Sprintf("It was %s. The preStop sleep counts against it.", text.Seconds(grace))},
			})
		}
	}
	return additions
}

func seconds(d time.Duration) int32 { return int32(d / time.Second) }

// handler gives the port as the manifest has it, by name if it has one. The
// container that ran may have had other numbers, through --port.
func handler(c *discover.Check, ran, written *corev1.Container) corev1.ProbeHandler {
	h := *c.Handler.DeepCopy()
	if c.Port == nil {
		return h
	}
	number, port := c.Port.Number, intstr.FromInt32(c.Port.Number)
	if i := slices.IndexFunc(ran.Ports, func(p corev1.ContainerPort) bool {
		return p.ContainerPort == number && p.Protocol != corev1.ProtocolUDP
	}); i >= 0 {
		number, port = written.Ports[i].ContainerPort, intstr.FromInt32(written.Ports[i].ContainerPort)
		if name := written.Ports[i].Name; name != "" {
			port = intstr.FromString(name)
		}
	}
	switch {
	case h.HTTPGet != nil:
		h.HTTPGet.Port = port
	case h.TCPSocket != nil:
		h.TCPSocket.Port = port
	default: // a gRPC probe takes no name
		h.GRPC.Port = number
	}
	return h
}

// origin says where a check comes from, and how it answered.
func origin(c *discover.Check) []string {
	took := text.Seconds(c.Slowest)
	switch {
	case c.Failure != "":
		return []string{fmt.Sprintf("The app has this check, but it never passed: %s.", c.Failure)}
	case c.Source != "" && c.Port != nil && c.Port.CatchAll:
		return []string{fmt.Sprintf("From %s. It passed in %s, but so does a path that does not exist.", c.Source, took)}
	case c.Source != "":
		return []string{fmt.Sprintf("From %s. It passed in %s.", c.Source, took)}
	case c.Role == discover.Root && c.Port.CatchAll:
		return []string{"The server answers 200 to every path, so this shows only that it answers."}
	case c.Role == discover.Root:
		return []string{fmt.Sprintf("No suitable health path was found. The path / passed in %s.", took)}
	case c.Role == discover.Connect:
		return []string{"No suitable health check was found. This shows only that the port is open."}
	case c.Handler.GRPC != nil:
		return []string{fmt.Sprintf("The gRPC health service answered SERVING in %s.", took)}
	}
	return []string{fmt.Sprintf("The app has %s, and it passed in %s.", c.Handler.HTTPGet.Path, took)}
}

func livenessEvidence(c *discover.Check, f *discover.Findings) (lines []string) {
	for _, other := range f.Checks {
		if other.Outage == discover.Failed && (other.Role <= c.Role || c.Role == discover.Command) && other.Role != discover.Ready {
			lines = append(lines, fmt.Sprintf("Not %s: that failed without %s.", other, text.List(f.Dependencies)))
		}
	}
	switch {
	case c.Role == discover.Connect:
		lines = append(lines, "A frozen app still accepts connections. Add a check that needs no dependency, such as /livez.")
	case c.Outage == discover.Survived:
		lines = append(lines, fmt.Sprintf("It still passed without %s.", text.List(f.Dependencies)))
	case len(f.Dependencies) == 0 && c.Role != discover.Live:
		lines = append(lines, "It was not tried with a dependency away. Make sure that it needs none.")
	}
	if c.Role != discover.Live && f.HasSpringHealth() {
		lines = append(lines, "Spring Boot has a better check: set management.endpoint.health.probes.enabled=true.")
	}
	return lines
}

func readinessEvidence(c *discover.Check, f *discover.Findings) (lines []string) {
	if live := f.Liveness(); c.Role == discover.Root && live != nil && live.Role < discover.Command {
		lines = append(lines, fmt.Sprintf("Not %s: that passed while / still answered 503.", live))
	}
	if c.Outage == discover.Failed {
		lines = append(lines, fmt.Sprintf("It failed without %s, so the pod gets no requests in such an outage.", text.List(f.Dependencies)))
	}
	return lines
}
