package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/podspec"
)

const preInstall = "pre-install"

// isInstallHook reports whether Helm runs the Job to its end before it creates the app.
func (d *Dependency) isInstallHook() bool {
	return d.Kind == Job && d.workload.Kind != "CronJob" && slices.Contains(d.workload.HookEvents(), preInstall)
}

// compareHooks is the order of hookByWeight in Helm's pkg/action. Other Jobs come after the hooks.
func compareHooks(a, b *Dependency) int {
	weight := func(d *Dependency) int {
		n, _ := strconv.Atoi(d.workload.Annotations["helm.sh/hook-weight"]) // Helm also takes any other text as 0
		return n
	}
	switch {
	case a.isInstallHook() && b.isInstallHook():
		return cmp.Or(cmp.Compare(weight(a), weight(b)), cmp.Compare(a.workload.Name, b.workload.Name))
	case a.isInstallHook():
		return -1
	case b.isInstallHook():
		return 1
	}
	return 0
}

// installHooks returns the Jobs that run before the pod without being asked for, in Helm's order.
func (l *linker) installHooks(root *podspec.Spec) []*Dependency {
	if slices.Contains(root.Workload.HookEvents(), preInstall) {
		return nil
	}
	hooks := slices.DeleteFunc(slices.Clone(l.all), func(d *Dependency) bool {
		// One that has to wait for a peer would become a peer, and be judged with the app.
		return !d.isInstallHook() || l.excluded[d] || !slices.Contains(root.Set.Workloads, d.workload) ||
			slices.ContainsFunc(l.mentionsOf(d.Spec), func(m mention) bool { return m.dependency.Kind == Peer })
	})
	slices.SortStableFunc(hooks, compareHooks)
	return hooks
}

func stem(name string) string { return name[:max(strings.LastIndexByte(name, '-'), 0)] }

// jobWithStem returns the only Job whose name differs from this one in its last part.
// Charts put a random word or a revision there, so the name changes with each render.
func (c *catalog) jobWithStem(name string) []*Dependency {
	name = strings.TrimPrefix(strings.ToLower(name), "job/")
	for _, wanted := range []string{name, stem(name)} {
		jobs := slices.DeleteFunc(slices.Clone(c.all), func(d *Dependency) bool {
			return d.Kind != Job || len(d.workload.HookEvents()) == 0 || wanted == "" || stem(d.workload.Name) != wanted
		})
		// A different word of another length is the name of another Job, or a mistake.
		if len(jobs) == 1 && (wanted == name || len(name) == len(jobs[0].workload.Name)) {
			return jobs
		}
	}
	return nil
}
