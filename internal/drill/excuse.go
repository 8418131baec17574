//go:build unix

package drill

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/text"
)

// excuseDependencyTrouble takes back a failure that came while a dependency was
// itself in trouble.
func (s *session) excuseDependencyTrouble(results []*Result, since time.Time) {
	for _, r := range results {
		if r.Outcome != Fail {
			continue
		}
		if err := s.target.DependencyTrouble(since); err != nil {
			r.block("%v, so the app cannot be blamed for this: %s", err, r.Message)
			r.Suggestion = nil
		}
	}
}

// excuseMissingDependency takes back the failure of an app that lacks a dependency.
func (s *session) excuseMissingDependency(r *Result) {
	if r.Outcome != Fail {
		return
	}
	hint, err := s.target.Missing()
	started := s.starts[len(s.starts)-1].allPassed()
	outside, isOutside := errors.AsType[*app.OutsideError](err)
	if err != nil && (!isOutside || !started || outside.Needed()) {
		r.block("%v, so the app cannot be blamed for this: %s", err, r.Message)
		if r.Suggestion = nil; !isOutside || outside.Needed() { // otherwise the hints may have the real cause
			r.Hints = nil
		}
		r.hint(text.HintOf(err))
	}
	if !started {
		r.hint(hint)
	}
}

// inClusterErrors are what client-go and the Python client say outside a cluster, and the
// folder from which every client reads its token.
var inClusterErrors = []string{"unable to load in-cluster config", "Service host/port is not set", "/secrets/kubernetes.io/serviceaccount"}

// excuseMissingAPIServer takes back the failure of an app that needs the Kubernetes API.
func (s *session) excuseMissingAPIServer(r *Result) {
	if mounted := s.spec.Pod.Spec.AutomountServiceAccountToken; r.Outcome != Fail || (mounted != nil && !*mounted) {
		return // without the token, the app fails on a cluster too
	}
	output := strings.Join(r.Output, "\n")
	if slices.ContainsFunc(inClusterErrors, func(phrase string) bool { return strings.Contains(output, phrase) }) {
		r.block("the app's output asks for the Kubernetes API, which does not run here, so the app cannot be blamed for this: %s", r.Message)
		r.Suggestion = nil
		r.hint("turn that part of the app off with --env, or run it as -- CMD… with a kubeconfig for a test cluster")
	}
}
