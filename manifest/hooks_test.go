package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestHookObjectsLastAsLongAsUnderHelm(t *testing.T) {
	const (
		deleted = "helm.sh/hook: 'pre-install, pre-upgrade', helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'"
		kept    = "helm.sh/hook: pre-install"
	)
	configMap := func(annotations, value string) string {
		return "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: conf, annotations: {" + annotations + "}}, data: {A: " + value + "}}"
	}
	for name, c := range map[string]struct{ podAnnotations, objects, want string }{
		"deleted before the pod starts": {"", configMap(deleted, "hook"), "is a Helm hook"},
		"only on an upgrade":            {"", configMap("helm.sh/hook: pre-upgrade", "hook"), "is a Helm hook"},
		"kept":                          {"", configMap(kept, "hook"), "A=hook"},
		"beside a regular one":          {"", configMap("", "regular") + configMap(deleted, "hook"), "A=regular"},
		"for a hook of the same event":  {kept, configMap("", "regular") + configMap(deleted, "hook"), "A=hook"},
		"for a later hook":              {"helm.sh/hook: post-install", configMap("", "regular") + configMap(deleted, "hook"), "A=regular"},
	} {
		set := Parse("in", []byte("{apiVersion: v1, kind: Pod, metadata: {name: web, annotations: {"+c.podAnnotations+
			"}}, spec: {containers: [{name: app, image: i, envFrom: [{configMapRef: {name: conf}}]}]}}"+c.objects))
		w := set.Workloads[0]
		if got := fmt.Sprint(set.Environment(w, w.Pod, "app", nil)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
