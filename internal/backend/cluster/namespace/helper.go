package namespace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// DefaultImage has a shell, and nothing of Sonde's.
	DefaultImage = "busybox"
	// HelperName is that of Sonde's container in a pod, and of the volume that holds the agent.
	HelperName = "sonde-agent"
	// AgentFolder is where that volume is mounted.
	AgentFolder = "/.sonde"
	agentPath   = AgentFolder + "/sonde-agent"
	// StartLimit is how long a pod may take to start its first container, with a new node and a large image.
	StartLimit = 10 * time.Minute
	nobody     = 65534
	// pingEvery keeps a load balancer from closing the agent's stream, and shows a connection that has stalled.
	pingEvery = 5 * time.Second
)

// HelperContainer returns a container that only waits, and passes the Pod Security level restricted.
// It needs HelperVolume.
func (n *Namespace) HelperContainer() corev1.Container {
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
		}
	}
	return corev1.Container{
		Name: HelperName, Image: cmp.Or(n.AgentImage, DefaultImage), ImagePullPolicy: corev1.PullIfNotPresent,
		Command: []string{"sh", "-c", "trap exit TERM; read never"}, Stdin: true,
		VolumeMounts: []corev1.VolumeMount{{Name: HelperName, MountPath: AgentFolder}},
		Resources:    corev1.ResourceRequirements{Requests: amounts("20m", "32Mi"), Limits: amounts("500m", "128Mi")},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)), RunAsNonRoot: new(true),
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// HelperVolume returns the volume for the agent's program.
func HelperVolume() corev1.Volume {
	return corev1.Volume{Name: HelperName, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

func (n *Namespace) helperPod() corev1.PodSpec {
	return corev1.PodSpec{
		Containers: []corev1.Container{n.HelperContainer()}, Volumes: []corev1.Volume{HelperVolume()},
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"}, TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
	}
}

// A Helper is Sonde's agent in a pod of its own.
type Helper struct {
	*agent.Agent
	Group observe.Group
	IP    netip.Addr

	pod   *write.Object
	ports atomic.Uint32
}

// NextPort returns one that the agent has not used. They lie below those that Linux gives to connections.
func (h *Helper) NextPort() netip.AddrPort {
	const first = 10000
	return netip.AddrPortFrom(h.IP, uint16(first+h.ports.Add(1)))
}

// DialContext opens a connection from the helper's pod.
func (h *Helper) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("only a pod or a Service can be dialled: %w", err)
	}
	return h.Dial(ctx, to)
}

// An ObstacleError is something that the cluster lacks, or does not allow.
type ObstacleError struct{ *record.Missing }

func (e ObstacleError) Error() string { return e.Cause }

// Advice returns the hint.
func (e ObstacleError) Advice() string { return e.Hint }

// AwaitStart returns the group's first pod once that has an address and has started a container.
func (n *Namespace) AwaitStart(
	ctx context.Context, g observe.Group, hide func(string) string,
) (pod *corev1.Pod, err error) {
	started, err := n.Await(ctx, StartLimit, func() (bool, error) {
		all, pods := n.Observer.Replicas(g, hide), n.Observer.Pods(g)
		if all.Obstacle != nil {
			return false, ObstacleError{all.Obstacle}
		} else if len(pods) == 0 {
			return false, nil
		}
		pod = pods[0]
		return pod.Status.PodIP != "" && len(all.Events(time.Time{})) > 0, nil
	})
	if !started && err == nil {
		err = ObstacleError{&record.Missing{
			Reason: drill.LimitReached, Need: record.Certain, Hint: "add --keep, and look at the namespace with sonde why",
			Cause: fmt.Sprintf("no pod of %s has started in %s", g.Name, text.Duration(StartLimit)),
		}}
	}
	return pod, err
}

// startHelper returns a helper also with an error, if its pod exists.
func (n *Namespace) startHelper(ctx context.Context, name string) (*Helper, error) {
	h := &Helper{Group: n.NewGroup(name)}
	var err error
	h.pod, err = n.Create(ctx, write.From(&corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Spec: n.helperPod(),
		ObjectMeta: metav1.ObjectMeta{
			Namespace: n.Name, Name: name, Labels: map[string]string{observe.GroupLabel: h.Group.Label},
		},
	}))
	if err != nil {
		return nil, err
	}
	pod, err := n.AwaitStart(ctx, h.Group, strings.TrimSpace)
	if obstacle, ok := errors.AsType[ObstacleError](err); ok && obstacle.Reason == drill.NoImage {
		return h, text.Hint(fmt.Errorf("the pod for Sonde's agent cannot start: %s", obstacle.Cause),
			"name any image with a shell that the cluster can pull, with --agent-image; or load this one, as with kind load")
	} else if err != nil {
		return h, err
	}
	if h.IP, err = netip.ParseAddr(pod.Status.PodIP); err == nil {
		h.Agent, err = n.RunAgent(ctx, h.pod, HelperName)
	}
	return h, err
}

// StartAgent starts the agent that sends the traffic, and serves the proxies.
func (n *Namespace) StartAgent(ctx context.Context) (err error) {
	if n.Agent, err = n.startHelper(ctx, HelperName); err != nil {
		return err
	}
	n.running.Go(func() {
		for wait.For(n.alive, pingEvery) {
			if err := n.Agent.Ping(); err != nil {
				n.fail(text.Hint(fmt.Errorf("%w: %w", write.ErrUnreachable, err),
					"check your network; or the pod %s was evicted, which kubectl get events would show", HelperName))
			}
		}
	})
	return nil
}

// Close ends the agent, if it runs.
func (h *Helper) Close() {
	if h.Agent != nil {
		h.Agent.Close()
	}
}

// shell runs a script in the pod's helper container, and returns what it printed.
func (n *Namespace) shell(ctx context.Context, pod *write.Object, script string, stdin io.Reader) (string, error) {
	const limit = 5 * time.Minute // for some megabytes on a slow line
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	code, err := n.Client.Exec(ctx, pod, write.Command{
		Container: HelperName, Argv: []string{"sh", "-c", script}, Stdin: stdin, Stdout: &stdout, Stderr: &stderr,
	})
	if err == nil && code != 0 {
		err = fmt.Errorf("a command exited with code %d: %s", code, text.Shorten(strings.TrimSpace(stderr.String()), 300))
	}
	if err != nil && text.HintOf(err) == "" {
		err = text.Hint(fmt.Errorf("cannot put Sonde's agent into the cluster: %w", err),
			"--agent-image must have sh, uname, head and chmod")
	}
	return strings.TrimSpace(stdout.String()), err
}

// RunAgent copies the agent through the pod's helper container, and starts it in that
// container or another that mounts HelperVolume. The caller closes it.
func (n *Namespace) RunAgent(ctx context.Context, pod *write.Object, container string) (*agent.Agent, error) {
	machine, err := n.shell(ctx, pod, "uname -m", nil)
	if err != nil {
		return nil, err
	}
	arch := cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine], machine)
	if err := agent.CheckArch(arch); err != nil {
		return nil, fmt.Errorf("cannot run Sonde's agent on this node: %w", err)
	}
	program, err := agent.Program(ctx, arch, func() { n.Note("building Sonde's agent for %s, once", arch) })
	if err != nil {
		return nil, err
	}
	// head ends by itself, and an old server does not pass on the end of the input.
	script := fmt.Sprintf("head -c %d >%s && chmod 555 %[2]s", len(program), agentPath)
	if _, err := n.shell(ctx, pod, script, bytes.NewReader(program)); err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	stream, cancel := context.WithCancel(n.alive)
	var stderr bytes.Buffer
	ended := sync.OnceValue(func() error {
		defer far.Close()
		_, err := n.Client.Exec(stream, pod,
			write.Command{Container: container, Argv: []string{agentPath}, Stdin: far, Stdout: far, Stderr: &stderr})
		return err
	})
	go func() { _ = ended() }() // a failure shows as a broken session
	a := agent.New(near)
	go func() {
		<-a.Done()
		wait.For(stream, time.Second) // for the end of its input to reach the agent
		cancel()
	}()
	defer context.AfterFunc(ctx, a.Close)()
	if err := a.Ping(); err != nil {
		err = fmt.Errorf("cannot start Sonde's agent in the cluster: %w", cmp.Or(ended(), err))
		return nil, cmp.Or(ctx.Err(), text.Hint(err, "the node must let a pod run a program from an emptyDir"))
	}
	return a, nil
}
