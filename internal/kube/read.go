package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// Read lists the pods of the scope's namespace, and the objects around them. It reads no
// ReplicaSet or Job unless the scope needs it; see [Client.ReadOwners]. The warnings are
// what it could not read, and can do without.
func (c *Client) Read(ctx context.Context, scope Scope) (s *Snapshot, warnings []error, err error) {
	s = newSnapshot(scope)
	// The two fill different parts of the snapshot.
	group, listing := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if s.Time, err = list(listing, c, request{resource: pods, namespace: scope.Namespace}, s.addPod); err == nil {
			// Events come second, so that each kill that a pod's status shows is among them.
			s.EventsErr = c.listEvents(listing, s, scope.Namespace)
		}
		return err
	})
	group.Go(func() error {
		s.ListErrs = c.listAbovePods(listing, s, scope.Namespace)
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	warnings = slices.Concat(s.ListErrs, c.readControllers(ctx, s, s.FailedToCreate()),
		c.ReadOwners(ctx, s, s.candidates()))
	return s, warnings, s.checkScope()
}

func (c *Client) listAbovePods(ctx context.Context, s *Snapshot, namespace string) []error {
	_, servicesErr := list(ctx, c, request{resource: services, namespace: namespace}, s.addService)
	s.withServices[namespace] = servicesErr == nil
	_, budgetsErr := list(ctx, c, request{resource: budgets, namespace: namespace}, s.addBudget)
	errs := append(c.listWorkloads(ctx, s, namespace), servicesErr, budgetsErr)
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// listEvents leaves out most Normal events, since healthy pods have many. Scheduled
// happens once for a pod, so it shows how far back the events go.
func (c *Client) listEvents(ctx context.Context, s *Snapshot, namespace string) error {
	for _, selector := range []string{"type=Warning", "type=Normal,reason=Killing", "type=Normal,reason=Scheduled"} {
		r := request{resource: events, namespace: namespace, query: url.Values{"fieldSelector": {selector}}}
		if _, err := list(ctx, c, r, s.addEvent); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) listWorkloads(ctx context.Context, s *Snapshot, namespace string) (errs []error) {
	for _, r := range []resource{deployments, statefulSets, daemonSets} {
		_, err := list(ctx, c, request{resource: r, namespace: namespace}, func(workload *Controller) {
			trim(&workload.ObjectMeta)
			s.controllers[r.ref(workload.Namespace, workload.Name)] = workload
		})
		errs = append(errs, err)
	}
	return errs
}

// ReadNamespace adds another namespace, in which a pod of the scope may have a dependency.
// It does nothing for one that has been read.
func (c *Client) ReadNamespace(ctx context.Context, s *Snapshot, namespace string) error {
	if _, tried := s.withServices[namespace]; tried || s.scope.Namespace == "" {
		return nil
	}
	s.withServices[namespace] = false
	// A Service without its pods would seem to have no endpoints, so it is added last.
	var found []*corev1.Service
	_, err := list(ctx, c, request{resource: services, namespace: namespace}, func(service *corev1.Service) {
		found = append(found, service)
	})
	if err == nil && len(found) > 0 {
		_, err = list(ctx, c, request{resource: pods, namespace: namespace}, s.addPod)
	}
	if err != nil || len(found) == 0 {
		return err
	}
	for _, service := range found {
		s.addService(service)
	}
	return errors.Join(append(c.listWorkloads(ctx, s, namespace), c.listEvents(ctx, s, namespace))...)
}

// candidates returns the pods that may belong to a target, but do not show it
// until their owners have been read.
func (s *Snapshot) candidates() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(s.Pods), func(pod *corev1.Pod) bool {
		chain := s.Owners(pod)
		return len(chain) == 1 || !slices.ContainsFunc(s.scope.Targets, func(t Target) bool {
			r, builtIn := t.resource()
			custom := !builtIn && t.Kind != services.kind && t.Kind != budgets.kind
			return custom || (r == cronJobs && chain[1].Kind == jobs.kind)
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
		builtIn := slices.DeleteFunc(refs, func(ref Ref) bool { return !ref.BuiltIn() })
		refs = nil
		errs = append(errs, getEach(ctx, c, s, builtIn, func(ref Ref, data *json.RawMessage) error {
			controller, err := decodeController(*data)
			s.controllers[ref] = controller
			if owner, ok := controllerOf(controller); ok {
				refs = append(refs, owner)
			}
			return err
		})...)
	}
	return errs
}

// ReadConfigMaps reads the ConfigMaps that the pods use. It returns what it could not read.
func (c *Client) ReadConfigMaps(ctx context.Context, s *Snapshot, pods []*corev1.Pod) []error {
	var refs []Ref
	for _, pod := range pods {
		refs = append(refs, configMapsOf(pod)...)
	}
	return getEach(ctx, c, s, refs, func(_ Ref, configMap *corev1.ConfigMap) error {
		s.addConfigMap(configMap)
		return nil
	})
}

// getEach gets controllers or ConfigMaps side by side, and then passes them to add one by one.
// An object that does not exist is no error: pods outlive their owner for a while.
func getEach[T any](ctx context.Context, c *Client, s *Snapshot, refs []Ref, add func(Ref, *T) error) (errs []error) {
	refs = slices.DeleteFunc(refs, func(ref Ref) bool {
		defer func() { s.requested[ref] = true }()
		return s.requested[ref]
	})
	found, failures := make([]T, len(refs)), make([]error, len(refs))
	var group errgroup.Group
	group.SetLimit(MaxParallel)
	for i, ref := range refs {
		r, isController := ref.resource()
		if !isController {
			r = configMaps
		}
		group.Go(func() error {
			_, failures[i] = c.get(ctx, request{resource: r, namespace: ref.Namespace, name: ref.Name}, &found[i])
			return nil
		})
	}
	_ = group.Wait() // the errors are in failures
	for i, err := range failures {
		if err == nil {
			err = add(refs[i], &found[i])
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			errs = append(errs, err)
		}
	}
	return errs
}

// Pod reads a pod again, and returns the server's time too. It uses a list, so that it
// needs no further permission.
func (c *Client) Pod(ctx context.Context, old *corev1.Pod) (pod *corev1.Pod, now time.Time, err error) {
	byName := url.Values{"fieldSelector": {"metadata.name=" + old.Name}}
	r := request{resource: pods, namespace: old.Namespace, query: byName}
	now, err = list(ctx, c, r, func(found *corev1.Pod) { pod = found })
	if err == nil && (pod == nil || pod.UID != old.UID) {
		err = fmt.Errorf("the pod is gone: %w", ErrNotFound)
	}
	return pod, now, err
}
