package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

func planInCluster(t *testing.T, input string, options Options) (*Plan, *manifest.Set) {
	t.Helper()
	set := manifest.Parse("in", []byte(input))
	options.Namespace, options.Each = "run", true
	p, err := New(set, nil, options)
	if err != nil {
		t.Fatal(err)
	}
	return p, set
}

func TestNamesInACluster(t *testing.T) {
	const services = `---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}}
`
	for value, want := range map[string]struct{ rewritten, outside string }{
		"db:5432":                           {"db:5432", ""},
		"db.shop:5432":                      {"db.run:5432", ""},
		"db-0.db.shop.svc.cluster.local:80": {"db-0.db.run.svc.cluster.local:80", ""},
		"postgres://db.prod.svc/shop":       {"postgres://db.run.svc/shop", ""},
		"https://kubernetes.default.svc":    {"https://kubernetes.default.svc", ""},
		"cache.shop.svc:6379":               {"cache.shop.svc:6379", "cache.shop.svc"},
		"db.example.com:5432":               {"db.example.com:5432", "db.example.com"},
		"db.shop.example.com:5432":          {"db.shop.example.com:5432", "db.shop.example.com"},
		"192.0.2.10:5432":                   {"192.0.2.10:5432", "192.0.2.10"},
	} {
		// The setting is that of a workload which is installed, and not tested.
		input := workload("web", "") + "---\n" + workload("other", fmt.Sprintf("env: [{name: DB, value: %q}]", value)) + services
		p, set := planInCluster(t, input, Options{Workloads: []string{"web"}})
		var outside []string
		for _, host := range p.OutsideNamespace(set, p.Installed(set, p.Specs...)) {
			outside = append(outside, host.Name)
		}
		if got := p.Names(set).Rewrite(value); got != want.rewritten || strings.Join(outside, " ") != want.outside {
			t.Errorf("%s becomes %s and names %v, want %v", value, got, outside, want)
		}
	}
}

func TestPowerOverANodeIsRefusedInEachInstalledPod(t *testing.T) {
	for _, fields := range []string{
		"securityContext: {privileged: true}", "securityContext: {capabilities: {add: [SYS_ADMIN]}}",
		"ports: [{containerPort: 80, hostPort: 80}]",
	} {
		input := workload("web", "") + "---\n" + workload("other", fields)
		for i, options := range []Options{{}, {AllowPrivileged: true}, {Without: []string{"other"}}} {
			options.Workloads = []string{"web"}
			p, _ := planInCluster(t, input, options)
			if err := errors.Join(p.Obstacles(p.Specs[0])...); (err != nil) != (i == 0) {
				t.Errorf("%s with %+v: got %v", fields, options, err)
			}
		}
	}
}
