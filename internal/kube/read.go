package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// Read lists the scope's pods and their events. It reads no owner unless the
// scope names one; see [Client.ReadOwners]. The warnings are what it could not
// read, and can do without.
func (c *Client) Read(ctx context.Context, scope Scope) (s *Snapshot, warnings []error, err error) {
	s = newSnapshot(scope)
	if s.Time, err = list(ctx, c, request{resource: pods, namespace: scope.Namespace, query: scope.query()}, s.addPod); err != nil {
		return nil, nil, err
	}
	// Events come second, so that each kill that a pod's status shows is among them.
	// Other Normal events are left out, since healthy pods have many.
	for _, selector := range []string{"type=Warning", "type=Normal,reason=Killing"} {
		r := request{resource: events, namespace: scope.Namespace, query: url.Values{"fieldSelector": {selector}}}
		if _, s.EventsErr = list(ctx, c, r, s.addEvent); s.EventsErr != nil {
			break
		}
	}
	warnings = c.readControllers(ctx, s, s.failedToCreate())
	if len(scope.Targets) > 0 {
		warnings = append(warnings, c.ReadOwners(ctx, s, s.candidates())...)
	}
	return s, warnings, s.narrow()
}

func (s Scope) query() url.Values {
	if s.Selector == nil {
		return nil
	}
	return url.Values{"labelSelector": {s.Selector.String()}}
}

// candidates returns the pods that may belong to a target, but do not show it
// until their owners have been read.
func (s *Snapshot) candidates() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(s.Pods), func(pod *corev1.Pod) bool {
		chain := s.Owners(pod)
		return len(chain) == 1 || !slices.ContainsFunc(s.scope.Targets, func(t Target) bool {
			r, builtIn := t.resource()
			return !builtIn || (r == cronJobs && chain[1].Kind == jobs.kind)
		})
	})
}

// ReadOwners reads the built-in owners of the pods, each once, up to the top
// owner. It returns what it could not read.
func (c *Client) ReadOwners(ctx context.Context, s *Snapshot, pods []*corev1.Pod) []error {
	var refs []Ref
	for _, pod := range pods {
		refs = append(refs, s.Owners(pod)[1:]...)
	}
	return c.readControllers(ctx, s, refs)
}

func (c *Client) readControllers(ctx context.Context, s *Snapshot, refs []Ref) (errs []error) {
	for len(refs) > 0 {
		refs = slices.DeleteFunc(refs, func(ref Ref) bool {
			_, tried := s.controllers[ref]
			if !tried {
				s.controllers[ref] = nil
			}
			return tried || !ref.BuiltIn()
		})
		found, failures := make([]*Controller, len(refs)), make([]error, len(refs))
		var group errgroup.Group
		group.SetLimit(MaxParallel)
		for i, ref := range refs {
			group.Go(func() error {
				found[i], failures[i] = c.controller(ctx, ref)
				return nil
			})
		}
		_ = group.Wait() // the errors are in failures
		var next []Ref
		for i, ref := range refs {
			switch {
			case failures[i] == nil:
				s.controllers[ref] = found[i]
				if owner, ok := controllerOf(found[i]); ok {
					next = append(next, owner)
				}
			case !errors.Is(failures[i], ErrNotFound): // pods outlive their owner for a while
				errs = append(errs, failures[i])
			}
		}
		refs = next
	}
	return errs
}

func (c *Client) controller(ctx context.Context, ref Ref) (*Controller, error) {
	r, _ := ref.resource()
	var data json.RawMessage
	if _, err := c.get(ctx, request{resource: r, namespace: ref.Namespace, name: ref.Name}, &data); err != nil {
		return nil, err
	}
	return decodeController(data)
}
