//go:build unix

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/why"
	"github.com/sonde/sonde/pod"
)

// misconfigured are the causes that no time and no dependency would cure.
var misconfigured = []why.Cause{why.ExecError, why.UnknownPort, why.LoopbackOnly, why.WrongPort, why.ProtocolMismatch}

// Explain implements [scenario.Cluster]. Without it a verdict only lacks its cause, so it returns no error.
func (b *Backend) Explain(ctx context.Context) (causes []record.Cause) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	reader, own := b.namespace.Client.Reader, b.installed.find(b.workload)
	snapshot, _, err := reader.Read(ctx, kube.Scope{Namespace: b.namespace.Name})
	if err != nil || own == nil {
		return nil
	}
	kind := b.workload.GroupVersionKind()
	ref := kube.Ref{Group: kind.Group, Kind: kind.Kind, Namespace: b.namespace.Name, Name: b.workload.GetName()}
	// A repeat of the probe would wait minutes for a container that is in back-off.
	replicas, options := b.replicasOf(own), why.Options{Cluster: reader, NoProbeFlag: true, Since: time.Hour}
	options.Probe = b.subject.Options.Diagnose && replicas.Events(time.Time{}).End() == nil
	if !replicas.AllReady() {
		options.Overdue = ref
	}

	for _, f := range why.Investigate(ctx, snapshot, options).Findings {
		affected := slices.ContainsFunc(f.Affected, func(a why.Affected) bool { return a.Workload == ref })
		// The observer tells better why a pod is pending, and whether that lasts.
		if (f.Workload != ref && !affected) || f.State == why.Latent || (f.Cause == why.NotStarted && f.Container == "") {
			continue
		}
		hide := b.redactor.String
		cause := record.Cause{Message: hide(f.Message), Hint: hide(f.Hint)}
		if f.Workload == ref {
			cause.Container, cause.Misconfigured = f.Container, slices.Contains(misconfigured, f.Cause)
			for _, line := range f.Log {
				cause.Log = append(cause.Log, hide(line))
			}
			if f.Suggestion != nil && f.Cause != why.SlowStart { // a slow start is timed, and not guessed
				cause.Suggestion = f.Suggestion.Suggestion
			}
		} else {
			cause.Message = fmt.Sprintf("%s %q: %s", f.Workload.Kind, f.Workload.Name, cause.Message)
		}
		// A webhook may have added a container that the input does not have.
		if podspec.Container(&b.subject.Spec.Pod.Spec, cause.Container) == nil {
			cause.Container, cause.Suggestion = "", nil
		}
		causes, b.logs = append(causes, cause), append(b.logs, cause.Log...)
	}
	return causes
}

// log returns the last lines of a container, or nil if they cannot be read.
func (b *Backend) log(ctx context.Context, of *corev1.Pod, container string, previous bool) []string {
	lines, _ := b.namespace.Client.Reader.Log(ctx, of, container, previous)
	var output redact.Output
	for _, line := range lines {
		fmt.Fprintln(&output, line.Text)
	}
	return output.Excerpt(record.ShownLines, b.redactor)
}

// DependencyTrouble implements [scenario.Cluster].
func (b *Backend) DependencyTrouble(since time.Time) string {
	for _, d := range b.dependencies {
		if o := b.installed.find(d.workload); o != nil && o.group.Created.Before(since) {
			events := b.replicasOf(o).Events(since)
			if end := events.End(); end != nil {
				return fmt.Sprintf("in dependency %q, %s", d.name, end)
			} else if events.First("", pod.NotReady) != nil {
				return fmt.Sprintf("dependency %q turned unready", d.name)
			}
		}
	}
	return b.unwell
}

// unwellDependency names one that is not Ready now, or has just crashed. Such a pod may be Ready between two crashes.
func (b *Backend) unwellDependency() string {
	const recently = 30 * time.Second
	for _, d := range b.dependencies {
		if o := b.installed.find(d.workload); o != nil && b.installed.wanted(o) > 0 {
			all := b.replicasOf(o)
			if ends := all.Events(time.Time{}).Ends(); len(ends) > 0 {
				if last := &ends[len(ends)-1]; !all.AllReady() || (len(ends) > 1 && time.Since(last.Time) < recently) {
					return fmt.Sprintf("in dependency %q, %s", d.name, last)
				}
			} else if !all.AllReady() {
				return fmt.Sprintf("dependency %q is not Ready", d.name)
			}
		}
	}
	return b.unwell
}

// Missing implements [scenario.Cluster].
func (b *Backend) Missing() *record.Missing {
	if names := b.neededClusterObjects(); names != nil {
		return &record.Missing{
			Reason: drill.NeedsClusterObjects, Need: record.Likely,
			Cause: "the app may need " + text.ShortList(names, 3) + ", which Sonde did not install",
			Hint:  "in a cluster that is only for tests, add --allow-cluster-objects",
		}
	}
	if unwell := b.unwellDependency(); unwell != "" {
		return &record.Missing{
			Reason: drill.DependencyUnwell, Need: record.Likely, Cause: unwell,
			Hint: "add --keep, and look at the namespace with sonde why",
		}
	}
	const allow = "if the app may reach that, add --allow-network"
	if b.run.isolation.BlocksAPI && strings.Contains(strings.ToLower(strings.Join(b.logs, "\n")), ":443") {
		return &record.Missing{
			Reason: drill.NeedsAPI, Need: record.Likely, Hint: allow,
			Cause: "in this cluster, Sonde's NetworkPolicy also keeps pods from the API server",
		}
	}
	var m *record.Missing
	if account := b.subject.Spec.Pod.Spec.ServiceAccountName; slices.Contains(b.current.AddedAccounts, account) {
		m = &record.Missing{
			Reason: drill.NeedsAPI, Need: record.Possible,
			Hint:  "if the app needs permissions, pass the files that grant them too",
			Cause: fmt.Sprintf("the input lacks the ServiceAccount %q, so here it may have no permissions", account),
		}
	}
	for _, host := range b.outside {
		logged := slices.ContainsFunc(b.logs, func(line string) bool { return strings.Contains(line, host.Name) })
		if b.run.isolation.Enforced && (m == nil || logged) {
			m = &record.Missing{Reason: drill.OutsideHost, Need: record.Possible, Hint: allow}
			m.Cause = fmt.Sprintf("%s names %s, which the pods cannot reach from their namespace", host.Where, host.Name)
			if logged {
				m.Need = record.Likely
			}
		}
	}
	return m
}

// neededClusterObjects names the definitions that were left out, and the bindings for the workload's ServiceAccount.
func (b *Backend) neededClusterObjects() (names []string) {
	account := cmp.Or(b.subject.Spec.Pod.Spec.ServiceAccountName, "default")
	for _, left := range b.current.LeftOut {
		o := left.Object
		binding, err := write.As[rbacv1.ClusterRoleBinding](o)
		binds := err == nil && slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Name == account })
		if left.Why == release.ClusterWide && (binds || o.GetKind() == "CustomResourceDefinition") {
			names = append(names, write.Describe(o))
		}
	}
	return names
}
