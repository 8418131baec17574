package owners

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

func TestGroups(t *testing.T) {
	// Each object is KIND/NAME, or KIND/NAME<KIND/NAME with its owner.
	for _, test := range []struct{ name, objects, want string }{
		{"no owners", "Pod/a Pod/a", "Pod/a[a] Pod/a[a]"},
		{"owners come first", "Pod/p<Job/j Job/j<CronJob/c CronJob/c", "CronJob/c[c j p]"},
		{"an owner outside the input", "Pod/db-0<StatefulSet/db Pod/db-1<StatefulSet/db", "StatefulSet/db[db-0 db-1]"},
		{"an operator's Deployments", "Deployment/a<Shop/s Deployment/b<Shop/s", "Deployment/a[a] Deployment/b[b]"},
		{"static pods", "Pod/etcd<Node/n Pod/scheduler<Node/n", "Pod/etcd[etcd] Pod/scheduler[scheduler]"},
		{"a cycle", "Pod/a<Pod/a", "Pod/a[a]"},
	} {
		var input string
		for object := range strings.FieldsSeq(test.objects) {
			self, owner, owned := strings.Cut(object, "<")
			kind, name, _ := strings.Cut(self, "/")
			if ownerKind, ownerName, _ := strings.Cut(owner, "/"); owned {
				owner = fmt.Sprintf("{kind: %s, name: '%s', controller: true}", ownerKind, ownerName)
			}
			input += fmt.Sprintf("{kind: %s, metadata: {name: %s, ownerReferences: [%s]}, spec: {containers: [{name: app}]}}\n---\n", kind, name, owner)
		}
		var got []string
		for _, g := range Groups(manifest.Parse("dump.yaml", []byte(input)).Workloads) {
			var members []string
			for _, w := range g.Members {
				members = append(members, w.Name)
			}
			got = append(got, fmt.Sprintf("%s/%s%v", g.Kind, g.Name, members))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
