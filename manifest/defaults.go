package manifest

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// setDefaults follows the API server's SetObjectDefaults_Pod, for the fields that
// decide how a pod runs.
func (b *builder) setDefaults() {
	spec := &b.Pod.Spec
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	switch grace := spec.TerminationGracePeriodSeconds; {
	case grace == nil:
		spec.TerminationGracePeriodSeconds = new(int64(corev1.DefaultTerminationGracePeriodSeconds))
	case *grace < 0:
		*grace = 1
	}
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	for i := range spec.InitContainers {
		defaultContainer(&spec.InitContainers[i])
	}
	for i := range spec.Containers {
		c := &spec.Containers[i]
		if c.Name == "" && !b.builtIn { // its controller would name it
			c.Name = fmt.Sprintf("container-%d", i)
		}
		defaultContainer(c)
	}
}

func defaultContainer(c *corev1.Container) {
	if c.ImagePullPolicy == "" {
		c.ImagePullPolicy = pullPolicy(c.Image)
	}
	for i := range c.Ports {
		c.Ports[i].Protocol = cmp.Or(c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for name, limit := range c.Resources.Limits {
		if c.Resources.Requests == nil {
			c.Resources.Requests = corev1.ResourceList{}
		}
		if _, ok := c.Resources.Requests[name]; !ok {
			c.Resources.Requests[name] = limit.DeepCopy()
		}
	}
	for _, p := range probesOf(c) {
		if !hasQueueProxyTimeout(c, p.Probe) {
			p.TimeoutSeconds = cmp.Or(p.TimeoutSeconds, 1)
		}
		p.PeriodSeconds = cmp.Or(p.PeriodSeconds, 10)
		p.SuccessThreshold = cmp.Or(p.SuccessThreshold, 1)
		p.FailureThreshold = cmp.Or(p.FailureThreshold, 3)
		defaultHTTPGet(p.HTTPGet)
		if p.GRPC != nil && p.GRPC.Service == nil {
			p.GRPC.Service = new("")
		}
	}
	for _, h := range hooksOf(c) {
		defaultHTTPGet(h.HTTPGet)
	}
}

func pullPolicy(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image[strings.LastIndexByte(image, '/')+1:], "@")
	if _, tag, _ := strings.Cut(name, ":"); tag == "latest" || (tag == "" && !hasDigest && image != "") {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func defaultHTTPGet(get *corev1.HTTPGetAction) {
	if get != nil {
		get.Path = cmp.Or(get.Path, "/")
		get.Scheme = cmp.Or(get.Scheme, corev1.URISchemeHTTP)
	}
}

type keyedProbe struct {
	key string
	*corev1.Probe
}

// probesOf returns the probes that c has, in the order of validation.
func probesOf(c *corev1.Container) (probes []keyedProbe) {
	for _, p := range []keyedProbe{{keyLiveness, c.LivenessProbe}, {keyReadiness, c.ReadinessProbe}, {keyStartup, c.StartupProbe}} {
		if p.Probe != nil {
			probes = append(probes, p)
		}
	}
	return probes
}

type keyedHook struct {
	key string
	*corev1.LifecycleHandler
}

func hooksOf(c *corev1.Container) (hooks []keyedHook) {
	if c.Lifecycle == nil {
		return nil
	}
	for _, h := range []keyedHook{{"postStart", c.Lifecycle.PostStart}, {"preStop", c.Lifecycle.PreStop}} {
		if h.LifecycleHandler != nil {
			hooks = append(hooks, h)
		}
	}
	return hooks
}
