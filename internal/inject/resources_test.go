package inject

import (
	"encoding/json"
	"strings"
	"testing"
)

func withLimitRange(pod, item string) string {
	return "apiVersion: v1\nkind: LimitRange\nmetadata: {name: lr}\nspec: {limits: [" + item + "]}\n---\n" + pod
}

func withPodLevel(own, level string) string {
	return podWith(h2c+"\nresources: "+own) + "  resources: " + level + "\n"
}

func withResources(list string) Options {
	return Options{Image: "sondelet:1", Resources: must(ParseResources(list))}
}

func relayResourcesOf(t *testing.T, text string) string {
	t.Helper()
	return strings.ReplaceAll(string(must(json.Marshal(specOf(t, text).InitContainers[0].Resources))), `"`, "")
}

func TestDefaultResourcesFitThePod(t *testing.T) {
	const small = "{requests:{cpu:10m,memory:16Mi}}"
	pod := podWith(h2c)
	list := `{"kind":"List","items":[{"apiVersion":"v1","kind":"LimitRange","spec":{"limits":[{"type":"Container","min":{"cpu":"50m"}}]}}]}` + "\n---\n"
	for _, tt := range []struct{ name, text, want string }{
		{"no limits", pod, small},
		{"memory limit", podWith(h2c + "\nresources: {limits: {memory: 1Gi}}"), "{limits:{memory:64Mi},requests:{cpu:10m,memory:16Mi}}"},
		{"Guaranteed", podWith(h2c + "\nresources: {limits: {cpu: 1, memory: 1G}}"), "{limits:{cpu:100m,memory:64Mi},requests:{cpu:100m,memory:64Mi}}"},
		{"minimum", withLimitRange(pod, "{type: Container, min: {cpu: 50m, memory: 32Mi}}"), "{requests:{cpu:50m,memory:32Mi}}"},
		{"minimum in a List", list + pod, "{requests:{cpu:50m,memory:16Mi}}"},
		{"minimum above the limit", withLimitRange(pod, "{type: Container, min: {memory: 128Mi}, max: {memory: 1Gi}}"), "{limits:{memory:128Mi},requests:{cpu:10m,memory:128Mi}}"},
		{"maximum", withLimitRange(pod, "{type: Container, max: {cpu: 50m}}"), "{limits:{cpu:50m},requests:{cpu:10m,memory:16Mi}}"},
		{"ratio", withLimitRange(pod, "{type: Container, maxLimitRequestRatio: {cpu: 3, memory: 3}}"), "{limits:{cpu:100m,memory:64Mi},requests:{cpu:34m,memory:22Mi}}"},
		{"Guaranteed by default", withLimitRange(pod, "{type: Container, default: {cpu: 1, memory: 1Gi}}"), "{limits:{cpu:100m,memory:64Mi},requests:{cpu:100m,memory:64Mi}}"},
		{"other namespace", strings.Replace(withLimitRange(pod, "{type: Container, min: {cpu: 50m}}"), "name: lr", "name: lr, namespace: other", 1), small},
		{"pod-level room", withPodLevel("{limits: {cpu: 90m, memory: 112Mi}}", "{requests: {cpu: 100m, memory: 128Mi}}"), "{limits:{cpu:100m,memory:64Mi},requests:{cpu:10m,memory:16Mi}}"},
		{"low pod-level limit", withPodLevel("{limits: {cpu: 20m}}", "{limits: {cpu: 50m}}"), small},
		{"pod-level limit as request", withPodLevel("{}", "{limits: {memory: 1Gi}}"), "{requests:{cpu:10m}}"},
	} {
		if got := relayResourcesOf(t, roundTrip(t, tt.text, needed)); got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func TestResourcesThatDoNotFitAreRefused(t *testing.T) {
	const full = "{requests: {cpu: 100m, memory: 48Mi}, limits: {cpu: 100m, memory: 48Mi}}"
	initContainer := "  initContainers: [{name: migrate, image: m, resources: {requests: {cpu: 1}}}]\n"
	for _, tt := range []struct {
		text string
		o    Options
		want string
	}{
		{withPodLevel(full, full), needed, "in.yaml:15:26: the relay does not fit: with its 10m the containers request 110m of cpu, and the pod's resources.requests allows 100m"},
		{withPodLevel(full, "{limits: {memory: 60Mi}}"), needed, "request 64Mi of memory, and the pod's resources.limits allows 60Mi"},
		{withPodLevel("{}", "{requests: {cpu: 1}}") + initContainer, needed, "request 1010m of cpu"},
		{withLimitRange(podWith(h2c), "{type: Container, min: {cpu: 50m}}"), withResources("requests.cpu=20m"), `LimitRange "lr" would reject the relay: its cpu request of 20m is below the minimum of 50m`},
		{withLimitRange(podWith(h2c), "{type: Container, max: {cpu: 1}}"), withResources("limits.cpu=2"), "its cpu limit of 2 is above the maximum of 1"},
		{withLimitRange(podWith(h2c), "{type: Container, default: {cpu: 1}}"), withResources("requests.cpu=2"), "above the default limit of 1"},
		{withLimitRange(podWith(h2c), "{type: Container, maxLimitRequestRatio: {cpu: 2}}"), withResources("none"), "at most 2 times"},
		{withLimitRange(podWith(h2c+"\nresources: {limits: {memory: 1Gi}}"), "{type: Pod, max: {memory: 1Gi}}"), needed, "the pod with the relay: its memory limit of 1088Mi is above"},
	} {
		if _, err := Inject("in.yaml", []byte(tt.text), tt.o); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("got %v, want %s, for\n%s", err, tt.want, tt.text)
		}
	}
	if got := relayResourcesOf(t, roundTrip(t, withPodLevel(full, full), withResources("none"))); got != "{}" {
		t.Errorf("none gave %s", got)
	}
}

func TestGivenResourcesReplaceThoseOfAnExistingRelay(t *testing.T) {
	again := injected(t, injected(t, podWith(h2c), needed), withResources("requests.cpu=1, limits.memory=1Gi"))
	if got := relayResourcesOf(t, injected(t, again, needed)); got != "{limits:{memory:1Gi},requests:{cpu:1,memory:1Gi}}" {
		t.Errorf("got %s", got)
	}
	result := must(Inject("in.yaml", []byte(podWith(h2c)), withResources("limits.memory=8Mi")))
	if len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0].Message, "memory limit is 8Mi") {
		t.Errorf("warnings: %v", result.Warnings)
	}
}

func TestBadResourceLists(t *testing.T) {
	for list, want := range map[string]string{
		"": "not a request or limit", "cpu=1": "not a request or limit", "limits.gpu=1": "not a request or limit",
		"limits.cpu": "not a quantity", "limits.cpu=-1": "not a quantity", "limits.memory=1GB": "not a quantity",
		"limits.cpu=1,requests.cpu=2": "requests.cpu 2 is above limits.cpu 1",
	} {
		if _, err := ParseResources(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", list, err, want)
		}
	}
}
