package why

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// This file finds the Services that a pod in trouble names. Secrets are not read, so a
// name that is in a Secret shows only if the app logs it.

// A mention is a place where a pod names a host.
type mention struct {
	host, where string
	// isAddress is true if the word can be nothing but a host. Text such as "status:500" only looks like one.
	isAddress bool
	// unresolved is true if the log says that the name does not resolve.
	unresolved bool
	// service is the Service of that name, which may not exist.
	service kube.Ref
}

// findNames sets the names of each group, and reads the other namespaces that they lead to.
func (in *investigation) findNames(ctx context.Context) {
	groups := slices.Clone(in.groups)
	inParallel(groups, func(g *group) {
		if clients := g.possibleClients(); len(clients) > 0 {
			if g.inScope {
				in.readLog(ctx, clients[0])
			}
			g.names = slices.Concat(in.inSettings(clients[0].pod), inOutput(clients[0]))
		}
	})
	known := len(in.snapshot.Pods)
	for _, g := range groups {
		for _, m := range g.names {
			in.readNamespaceOf(ctx, m, g.inScope)
		}
	}
	if len(in.snapshot.Pods) > known {
		in.addGroups(ctx, in.snapshot.Pods[known:])
	}
	byAddress := map[string]kube.Ref{}
	for ref, service := range in.snapshot.Services {
		byAddress[service.Spec.ClusterIP] = ref
	}
	for _, g := range groups {
		for i, m := range g.names {
			g.names[i].service = cmp.Or(byAddress[m.host], in.resolve(m, g.workload.Namespace))
		}
		g.names = slices.DeleteFunc(g.names, func(m mention) bool { return m.service == kube.Ref{} })
	}
}

// readNamespaceOf follows NAME.NAMESPACE.svc and NAME.NAMESPACE. The latter may be a host
// outside the cluster, so a failure to read that namespace is no warning.
func (in *investigation) readNamespaceOf(ctx context.Context, m mention, inScope bool) {
	parts := strings.Split(m.host, ".")
	switch svc := slices.Index(parts, "svc"); {
	case in.Cluster == nil || !inScope:
	case svc >= 2:
		in.warn(in.Cluster.ReadNamespace(ctx, in.snapshot, parts[svc-1]))
	case len(parts) == 2 && m.isAddress:
		_ = in.Cluster.ReadNamespace(ctx, in.snapshot, parts[1])
	}
}

// resolve returns the Service that the host stands for, or the zero Ref. It returns one
// that does not exist only if the name can be nothing but a Service's.
func (in *investigation) resolve(m mention, namespace string) kube.Ref {
	name, _, qualified := strings.Cut(m.host, ".svc")
	parts := strings.Split(name, ".")
	var candidates []kube.Ref
	if n := len(parts); n == 2 || n == 3 { // [POD.]SERVICE.NAMESPACE
		candidates = append(candidates, kube.ServiceRef(parts[n-1], parts[n-2]))
	}
	local := kube.ServiceRef(namespace, parts[len(parts)-1])
	isHeadless := in.snapshot.Services[local] != nil && podspec.Headless(in.snapshot.Services[local])
	if len(parts) == 1 || (len(parts) == 2 && isHeadless) { // [POD.]SERVICE
		candidates = append(candidates, local)
	}
	for _, ref := range candidates {
		if in.snapshot.Services[ref] != nil {
			return ref
		}
	}
	isName := name != "localhost" && name != "" && name[0] >= 'a' && name[0] <= 'z'
	if len(candidates) > 0 && isName && m.isAddress && (qualified || len(parts) == 1) &&
		in.snapshot.HasServices(candidates[0].Namespace) {
		return candidates[0]
	}
	return kube.Ref{}
}

func (in *investigation) specOf(pod *corev1.Pod) *podspec.Spec {
	set := &manifest.Set{ConfigMaps: in.snapshot.ConfigMaps(pod)}
	return &podspec.Spec{Pod: pod, Workload: &manifest.Workload{Pod: pod}, Set: set}
}

func (in *investigation) inSettings(pod *corev1.Pod) (all []mention) {
	isAlias := func(host string) bool {
		return slices.ContainsFunc(pod.Spec.HostAliases, func(a corev1.HostAlias) bool {
			return slices.Contains(a.Hostnames, host)
		})
	}
	for _, setting := range in.specOf(pod).Settings() {
		for _, ref := range setting.HostRefs() {
			m := newMention(ref, setting.Where)
			const lowestPort = 80 // a lower number is more likely an image's tag
			isWholeValue := ref.End == len(setting.Text) && (ref.Start == 0 || setting.Text[ref.Start-1] == '=')
			m.isAddress = m.isAddress || (isWholeValue && ref.Port >= lowestPort)
			isSubcommand := setting.Key == "" && setting.Text == m.host
			if !isAlias(m.host) && !isSubcommand {
				all = append(all, m)
			}
		}
		for _, prefix := range podspec.ServiceVariableRefs(setting.Text) {
			name := strings.ToLower(strings.ReplaceAll(prefix, "_", "-"))
			all = append(all, mention{host: name, where: setting.Where})
		}
	}
	return all
}

func newMention(ref podspec.HostRef, where string) mention {
	return mention{host: ref.Host, where: where, isAddress: ref.InURL || strings.Contains(ref.Host, ".svc")}
}

// These have the words of Go, glibc, musl, BusyBox, Java, Node.js, curl, nginx and libpq.
var (
	failedLookup = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)no such host|server misbehaving|name or service not known|host not found` +
			`|failure in name resolution|name does not resolve|bad address|UnknownHostException|ENOTFOUND` +
			`|EAI_AGAIN|NXDOMAIN|(?:not|n't|failed to|unable to) resolve (?:host|address|')`)
	})
	lookedUp = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:lookup|bad address|UnknownHostException:|ENOTFOUND|EAI_AGAIN` +
			`|resolve(?: host:?)?|host name|can't find) ["']?([\w.-]+)`)
	})
)

// inOutput returns the hosts in the trouble's log, and in the output of its probe. A failed lookup
// counts only near the end of the log, since an app may go on without that host.
func inOutput(t *trouble) (all []mention) {
	later := 0 // lines, apart from the indented ones of a stack trace
	for _, line := range slices.Backward(t.log) {
		all = append(all, inLine(line.Text, "the log", later < shownLines)...)
		later += oneIf(line.Text != "" && line.Text[0] > ' ')
	}
	if t.probe != nil && t.probe.symptom == commandFailed {
		all = append(all, inLine(t.probe.output, "the probe's output", true)...)
	}
	return all
}

func inLine(line, where string, recent bool) (all []mention) {
	const longest = 2000
	line = text.Shorten(line, longest)
	unresolved := recent && failedLookup().MatchString(line)
	if m := lookedUp().FindStringSubmatch(line); m != nil && unresolved {
		return []mention{{host: strings.TrimSuffix(m[1], "."), where: where, isAddress: true, unresolved: true}}
	}
	for _, ref := range (podspec.Setting{Text: line}).HostRefs() {
		isDNSServer := strings.HasSuffix(line[:ref.Start], " on ") // lookup db on 10.96.0.10:53
		if m := newMention(ref, where); (m.isAddress || ref.Port != 0) && !isDNSServer {
			m.isAddress, m.unresolved = m.isAddress || unresolved, unresolved
			all = append(all, m)
		}
	}
	return all
}
