//go:build unix

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// Deploy implements [scenario.Backend]. Where it can, it starts a copy of the pod beside the replicas, so that
// drills run side by side. Otherwise it creates the workload again with the changed pod, and follows one replica.
func (b *Backend) Deploy(ctx context.Context, d scenario.Deployment) (scenario.Pod, error) {
	p, err := b.deploy(ctx, d)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (b *Backend) deploy(ctx context.Context, d scenario.Deployment) (*runningPod, error) {
	p := &runningPod{backend: b, proxies: &proxies{backend: b}, from: time.Now(), manual: d.ManualEndpoint}
	err := p.start(ctx, d)
	if obstacle, ok := errors.AsType[namespace.ObstacleError](err); ok {
		p.pod, p.obstacle, err = nil, obstacle.Missing, nil
	} else if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
		p.obstacle, err = observe.Refused(err.Error()), nil // it may fit when it runs alone
	}
	p.clients = traffic.Start(d.Traffic, p.Target())
	p.stopListening = b.namespace.Observer.Listen(func() {
		p.followReadiness()
		d.OnChange()
	})
	if err != nil {
		return nil, errors.Join(err, p.Close(&record.Pod{}))
	}
	p.followReadiness()
	return p, nil
}

func (p *runningPod) start(ctx context.Context, d scenario.Deployment) (err error) {
	b := p.backend
	if err := p.proxies.open(ctx, d); err != nil {
		return err
	}
	given := b.workload.DeepCopy()
	if err := release.ChangeTemplate(given, func(template *corev1.PodTemplateSpec) {
		b.useProbes(&template.Spec, d.Pod)
		p.proxies.use(&template.Spec)
		b.makeFreezable(&template.Spec, d.Freezable)
	}); err != nil {
		return err
	}
	if b.subject.Env.SideBySide {
		if given, err = b.podLike(given, "copy"); err == nil {
			p.from = time.Now()
			p.owner, err = b.installed.create(ctx, given)
		}
	} else {
		if b.subject.Traffic.HasJobs() && given.GetKind() == "Deployment" { // no other pod may take them
			_ = unstructured.SetNestedField(given.Object, int64(1), "spec", "replicas") // it has a spec
		}
		b.replaced, err = true, b.recreate(ctx, given)
		p.owner, p.from = b.installed.find(given), time.Now()
	}
	if err != nil {
		return err
	}
	if p.pod, err = b.namespace.AwaitStart(ctx, p.owner.group, b.redactor.String); err != nil {
		return err
	}
	if b.subject.Env.SideBySide || d.Faults != nil || d.ManualEndpoint { // these drills are about its start
		return nil
	}
	// The drill begins when the whole workload is well. Members of a quorum may crash until then.
	_, err = b.namespace.Await(ctx, namespace.StartLimit, func() (bool, error) {
		all := b.replicasOf(p.owner)
		if all.AllReady() {
			p.from = time.Now()
		}
		stuck := slices.ContainsFunc(all.Pods, func(r *record.Replica) bool { return r.StuckStart(b.subject) != nil })
		return all.AllReady() || stuck || all.Obstacle != nil, nil
	})
	return err
}

// podLike returns a pod that has the workload's template, and no controller.
func (b *Backend) podLike(workload *write.Object, purpose string) (*write.Object, error) {
	template, err := release.Template(workload)
	if err != nil {
		return nil, err
	}
	stem := strings.TrimRight(fmt.Sprintf("%.48s", workload.GetName()), ".-") // so that the name fits a host name
	return write.From(&corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Spec: template.Spec,
		ObjectMeta: metav1.ObjectMeta{
			Namespace: b.namespace.Name, Labels: template.Labels, Annotations: template.Annotations,
			Name: fmt.Sprintf("%s-%s-%s", stem, purpose, rand.String(5)),
		},
	}), nil
}

// makeFreezable adds the container through which the agent gets into that one. It does nothing for "".
func (b *Backend) makeFreezable(pod *corev1.PodSpec, container string) {
	if container == "" {
		return
	}
	c := podspec.Container(pod, container)
	c.VolumeMounts = append(c.VolumeMounts,
		corev1.VolumeMount{Name: namespace.HelperName, MountPath: namespace.AgentFolder, ReadOnly: true})
	pod.Containers = append(pod.Containers, b.namespace.HelperContainer())
	pod.Volumes = append(pod.Volumes, namespace.HelperVolume())
	if !pod.HostPID {
		pod.ShareProcessNamespace = new(true)
	}
}

// runJob runs an exec request in a pod of its own, which no fault touches.
func (b *Backend) runJob(ctx context.Context, _ int, argv []string) (code int, lastLine string, err error) {
	given, err := b.podLike(b.workload, "job")
	if err == nil {
		err = release.ChangeTemplate(given, func(template *corev1.PodTemplateSpec) {
			podspec.AsJob(&template.Spec, argv)
			pod := &template.Spec
			pod.RestartPolicy = corev1.RestartPolicyNever
			pod.Affinity, pod.TopologySpreadConstraints, pod.Hostname = nil, nil, ""
			pod.Containers[0].VolumeMounts = slices.DeleteFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
				return slices.Contains(b.subject.Spec.Workload.ClaimTemplates, m.Name)
			})
			template.Labels = nil // no Service may select it
		})
	}
	var o *object
	if err == nil {
		o, err = b.installed.create(ctx, given)
	}
	if err != nil {
		return 0, "", err
	}
	defer func() { err = errors.Join(err, b.installed.remove(context.WithoutCancel(ctx), 0, o)) }()
	name := b.subject.Spec.Pod.Spec.Containers[0].Name
	var exit *record.Event
	if _, err := b.namespace.Await(ctx, namespace.StartLimit, func() (bool, error) {
		all := b.replicasOf(o)
		if exit = all.Events(time.Time{}).First(name, pod.Exited); all.Obstacle != nil {
			return false, namespace.ObstacleError{Missing: all.Obstacle}
		}
		return exit != nil, nil
	}); exit == nil {
		return 0, "", err
	}
	if pods := b.namespace.Observer.Pods(o.group); exit.Code != 0 && len(pods) > 0 {
		if lines := b.log(ctx, pods[0], name, false); len(lines) > 0 {
			lastLine = lines[len(lines)-1]
		}
	}
	return exit.Code, lastLine, nil
}
