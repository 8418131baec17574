package namespace

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/node/proxy"
)

// An Isolation is how far the NetworkPolicy was seen to work.
type Isolation struct {
	Enforced bool
	// BlocksAPI is true if pods no longer reach the API server. Some plugins do not match a node by its address.
	BlocksAPI bool
}

// Isolate keeps the pods to their namespace, DNS and the API. To see whether the cluster enforces that, the policy
// also leaves out a second pod of Sonde's, which the agent reaches at first. patience is how long that may go on.
func (n *Namespace) Isolate(ctx context.Context, patience time.Duration) (_ Isolation, err error) {
	outsider, err := n.startHelper(ctx, "sonde-policy-check")
	if outsider != nil {
		defer func() {
			outsider.Close()
			err = errors.Join(err, n.Client.Delete(context.WithoutCancel(ctx), outsider.pod, new(int64(0))))
		}()
	}
	if err != nil {
		return Isolation{}, err
	}
	port := outsider.NextPort()
	if err := errors.Join(outsider.OpenPort(port), outsider.SetFault(port, proxy.Fault{Kind: proxy.Hang})); err != nil {
		return Isolation{}, err
	}
	api, err := n.shell(ctx, n.Agent.pod, `echo "$KUBERNETES_SERVICE_HOST"`, nil)
	if err != nil {
		return Isolation{}, err
	}
	api = net.JoinHostPort(api, "443")
	reachedBefore, apiBefore := n.Reaches(ctx, port.String()), n.Reaches(ctx, api)
	if err := n.createPolicy(ctx, outsider.Group, api); err != nil {
		return Isolation{}, err
	}
	cut := func(address string) bool {
		for range 2 { // one lost packet must not pass for a policy
			if n.Reaches(ctx, address) {
				return false
			}
		}
		return true
	}
	enforced, err := n.Await(ctx, patience, func() (bool, error) { return !reachedBefore || cut(port.String()), nil })
	if err == nil {
		err = outsider.Ping()
	}
	enforced = enforced && reachedBefore
	return Isolation{enforced, enforced && apiBefore && cut(api)}, err
}

// Reaches reports whether the agent can connect to the address.
func (n *Namespace) Reaches(ctx context.Context, address string) bool {
	const limit = 1500 * time.Millisecond // a lost SYN is sent again after a second
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(limit, cancel).Stop()
	conn, err := n.Agent.DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (n *Namespace) createPolicy(ctx context.Context, outsider observe.Group, apiService string) (err error) {
	port := func(protocol corev1.Protocol, number int) networkingv1.NetworkPolicyPort {
		return networkingv1.NetworkPolicyPort{Protocol: &protocol, Port: new(intstr.FromInt(number))}
	}
	const dns, openShiftDNS = 53, 5353
	egress := []networkingv1.NetworkPolicyEgressRule{
		{To: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: observe.GroupLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{outsider.Label}},
			},
		}}}},
		// The DNS server may be a pod of any namespace, or a cache on the node.
		{Ports: []networkingv1.NetworkPolicyPort{
			port(corev1.ProtocolUDP, dns), port(corev1.ProtocolTCP, dns), port(corev1.ProtocolUDP, openShiftDNS),
		}},
	}
	for _, address := range append(n.apiServers(ctx), apiService) {
		if to, err := netip.ParseAddrPort(address); err == nil {
			only := netip.PrefixFrom(to.Addr(), to.Addr().BitLen())
			egress = append(egress, networkingv1.NetworkPolicyEgressRule{
				To:    []networkingv1.NetworkPolicyPeer{{IPBlock: &networkingv1.IPBlock{CIDR: only.String()}}},
				Ports: []networkingv1.NetworkPolicyPort{port(corev1.ProtocolTCP, int(to.Port()))},
			})
		}
	}
	policy := write.From(&networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: "sonde"},
		Spec: networkingv1.NetworkPolicySpec{
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}, Egress: egress,
		},
	})
	if n.Exists {
		n.policy, err = n.Create(ctx, policy)
	} else { // with no owner, it stays while the pods stop after the deadline
		n.policy, err = n.Client.Create(ctx, policy)
	}
	return err
}

// apiServers returns their own addresses, since most plugins apply a policy after a Service's address was translated.
func (n *Namespace) apiServers(ctx context.Context) []string {
	addresses := slices.Clone(n.Client.Addresses)
	// This adds the other servers of a control plane, if the user may read it.
	ref := write.Ref("discovery.k8s.io/v1", "EndpointSlice", metav1.NamespaceDefault, "kubernetes")
	found, err := n.Client.Get(ctx, ref)
	if err != nil {
		return addresses
	}
	slice, err := write.As[discoveryv1.EndpointSlice](found)
	if err != nil || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return addresses
	}
	for _, endpoint := range slice.Endpoints {
		for _, ip := range endpoint.Addresses {
			addresses = append(addresses, net.JoinHostPort(ip, strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
