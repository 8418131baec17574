//go:build unix

package runner_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

var (
	inImage = node.Traits{Image: true, OwnCommand: true, OwnAddress: true}
	onHost  = node.Traits{OwnCommand: true}
	places  = map[string]node.Traits{"side by side": inImage, "one at a time": onHost}
)

// specOf reads manifests in which LIVE and READY stand for handlers.
func specOf(t *testing.T, manifests string) *podspec.Spec {
	t.Helper()
	manifests = strings.NewReplacer("LIVE", "httpGet: {path: /livez, port: 8080}", "READY",
		"httpGet: {path: /readyz, port: 8080}").Replace(manifests)
	set := manifest.Parse("web.yaml", []byte(manifests))
	if len(set.Errors) > 0 || len(set.Workloads[0].Problems) > 0 {
		t.Fatal(set.Errors, set.Workloads[0].Problems)
	}
	return &podspec.Spec{Pod: set.Workloads[0].Pod.DeepCopy(), Workload: set.Workloads[0], Set: set}
}

// runDrills also checks that nothing is left.
func runDrills(
	ctx context.Context, t *testing.T, spec *podspec.Spec, n *fakeNode, options drill.Options,
) []*drill.Result {
	t.Helper()
	n.starts, n.queue = map[string]int{}, make(chan chan struct{}, 100)
	results, err := runner.Run(ctx, spec, local.New(spec, n, options.Diagnose), options)
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range n.instances {
		if i.alive.Err() == nil {
			t.Error("a container was left running")
		}
	}
	if n.pods != 0 || (!n.traits.OwnAddress && n.mostAtOnce > 1 && options.Traffic.Requests == nil) {
		t.Errorf("%d sandboxes were left open, and %d were open at once", n.pods, n.mostAtOnce)
	}
	time.Sleep(time.Minute) // for the fake servers' connections to end
	return results
}

// outcomes writes "pass fail:Crashed unjudged:NotStarted …". It leaves out the drain that only a cluster can make.
func outcomes(results []*drill.Result) string {
	var words []string
	for _, r := range results {
		if r.Drill == drill.Drain && r.Outcome == drill.Skipped && r.Reason == drill.Unsupported {
			continue
		}
		if words = append(words, string(r.Outcome)); r.Outcome != drill.Pass {
			words[len(words)-1] += ":" + string(r.Reason)
		}
	}
	return strings.Join(words, " ")
}

// allText holds all that the results say.
func allText(results []*drill.Result) string {
	var b strings.Builder
	for _, r := range results {
		fmt.Fprintln(&b, r.Drill, r.Outcome, r.Message, "|", r.Measured, "|", r.Computed, r.Hints, r.Output, r.Answers,
			r.Settings)
		if r.Suggestion != nil {
			fmt.Fprintln(&b, r.Suggestion.Summary, "|", r.Suggestion.Evidence)
		}
	}
	return b.String()
}

const bothProbes = "livenessProbe: {LIVE}, readinessProbe: {READY}"

// A testCase is a Deployment of one container, unless its fields add to that.
type testCase struct {
	// flags are those of the fake app, and fields are the container's.
	flags, fields string
	// others are further containers, pod and controller further fields of those specs.
	others, pod, controller string
	kind                    string
	// service holds the fields of a Service that selects the pod, or is "" for none.
	service string
	// objects are further documents.
	objects string
	node    *fakeNode
	options drill.Options
	request string

	// want has the outcome of each result, and says and omits are texts to look for.
	want, says, omits string
	// fixable is true if there is a suggestion, after which nothing fails.
	fixable bool
	// staysUnsettled is true if the fix leaves other faults.
	staysUnsettled bool
	within         time.Duration
}

const toPort8080 = "ports: [{port: 80, targetPort: 8080}]"

func (tc testCase) manifests() string {
	list := func(first, rest string) string { return strings.Trim(first+", "+rest, ", ") }
	container := "{" + list("name: app, image: x, command: ["+list("puppet, serve",
		strings.Join(strings.Fields(tc.flags), ", "))+"]", tc.fields) + "}"
	template := "template: {metadata: {labels: {app: web}}, spec: {" +
		list("containers: ["+list(container, tc.others)+"]", tc.pod) + "}}"
	version := "apps/v1"
	switch tc.kind {
	case "Job":
		version = "batch/v1"
	case "Service":
		version = "serving.knative.dev/v1"
	}
	text := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: web}\nspec: {%s}\n", version,
		cmp.Or(tc.kind, "Deployment"), list(template, tc.controller))
	if tc.service != "" {
		text += "---\napiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {selector: {app: web}, " + tc.service +
			"}\n"
	}
	return text + tc.objects
}

// runCases runs each case in virtual time, with these drills unless it names its own.
func runCases(t *testing.T, cases map[string]testCase, drills ...drill.Name) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { tc.run(t, drills) })
		})
	}
}

func (tc testCase) run(t *testing.T, drills []drill.Name) {
	options := tc.options
	if options.Drills == nil {
		options.Drills = drills
	}
	for line := range strings.Lines(tc.request) {
		request, err := traffic.ParseRequest(line)
		if err != nil {
			t.Fatal(err)
		}
		options.Traffic.Requests = append(options.Traffic.Requests, request)
	}
	newNode := func() *fakeNode {
		if n := tc.node; n != nil {
			return &fakeNode{
				traits: cmp.Or(n.traits, inImage), dependencies: n.dependencies, trouble: n.trouble, missing: n.missing,
				indirect: n.indirect, others: n.others, freeMemory: n.freeMemory, noCPULimit: n.noCPULimit,
			}
		}
		return &fakeNode{traits: inImage}
	}
	spec, began := specOf(t, tc.manifests()), time.Now()
	results := runDrills(t.Context(), t, spec, newNode(), options)
	said := allText(results)
	if got := outcomes(results); got != tc.want || !strings.Contains(said, tc.says) ||
		(tc.omits != "" && strings.Contains(said, tc.omits)) {
		t.Fatalf("got %s, want %s, with %q and without %q:\n%s", got, tc.want, tc.says, tc.omits, said)
	}
	if took := time.Since(began) - time.Minute; tc.within > 0 && took > tc.within {
		t.Errorf("took %v, want at most %v", took, tc.within)
	}
	f, suggested := fix.New(spec), false
	for _, r := range results {
		if r.Suggestion != nil {
			f.Add(r.Suggestion)
			suggested = true
		}
	}
	if suggested != tc.fixable {
		t.Fatalf("a suggestion: %t, want %t:\n%s", suggested, tc.fixable, said)
	}
	if suggested && !tc.staysUnsettled {
		for _, r := range runDrills(t.Context(), t, f.Spec(), newNode(), options) {
			if r.Unsettled() {
				t.Errorf("after the fix: %s", allText([]*drill.Result{r}))
			}
		}
	}
}
