//go:build unix

// Package cluster is the back end that installs the whole input in a namespace of a real
// cluster. It needs no operator, no privilege and no image of Sonde's.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// Options are the user's choices.
type Options struct {
	kube.Config
	// Namespace is one that exists, or "" for a new one.
	Namespace, AgentImage                   string
	Keep, AllowClusterObjects, AllowNetwork bool
	// Note is for what the user should know. It may be called from any goroutine.
	Note func(format string, args ...any)
}

// A Run is one use of a cluster. Its back ends take turns.
type Run struct {
	options Options
	name    string
	client  *write.Client
	// namespace is nil until a back end needs it.
	namespace *namespace.Namespace
	isolation namespace.Isolation
	installed installation
	// last is the back end whose app is installed.
	last *Backend
}

// Connect reads what the cluster is, and changes nothing.
func Connect(ctx context.Context, options Options) (*Run, error) {
	client, err := write.NewClient(options.Config)
	if err == nil {
		err = client.Discover(ctx)
	}
	return &Run{options: options, name: cmp.Or(options.Namespace, namespace.NewName()), client: client}, err
}

// Target returns what charts are rendered for, and the cluster's version.
func (r *Run) Target() (_ source.Cluster, version string) {
	return source.Cluster{Namespace: r.name, APIVersions: r.client.APIVersions()}, r.client.Version
}

// Where says in a few words where the app runs.
func (r *Run) Where() string {
	where := fmt.Sprintf("in namespace %s of context %s", r.name, r.options.Context)
	if r.options.AllowNetwork {
		where += ", with the network open"
	}
	return where
}

// open sets the namespace up for the first back end. outside are the hosts that this one's input names.
func (r *Run) open(ctx context.Context, restricted bool, outside []plan.OutsideHost) (err error) {
	if r.namespace == nil {
		r.namespace, err = namespace.Open(ctx, r.client, namespace.Options{
			Name: r.name, Exists: r.options.Namespace != "", Restricted: restricted,
			AgentImage: r.options.AgentImage, Note: r.options.Note,
		})
		if r.installed.namespace = r.namespace; err == nil {
			err = r.namespace.StartAgent(ctx)
		}
		if err == nil && !r.options.AllowNetwork {
			err = r.isolate(ctx, outside != nil)
		}
		if err != nil {
			r.namespace.Fail(err)
		}
	}
	if err := r.namespace.Err(); err != nil || outside == nil || r.isolation.Enforced || r.options.AllowNetwork {
		return err
	}
	var names []string
	for _, host := range outside {
		names = append(names, fmt.Sprintf("%s (in %s)", host.Name, host.Where))
	}
	return text.Hint(
		fmt.Errorf("this cluster does not enforce a NetworkPolicy, and the input names %s outside the namespace: %s",
			text.Count(len(names), "host"), text.ShortList(names, 5)),
		"a copy with real credentials can run migrations and take real messages: "+
			"aim those settings at a dependency in the input, or if the app may reach them, add --allow-network")
}

func (r *Run) isolate(ctx context.Context, needed bool) (err error) {
	patience := 3 * time.Second
	if needed {
		patience = 15 * time.Second
	}
	if r.isolation, err = r.namespace.Isolate(ctx, patience); err == nil && !r.isolation.Enforced && !needed {
		r.options.Note("this cluster does not enforce a NetworkPolicy, so the pods can reach what it reaches; " +
			"the input names no host outside the namespace")
	}
	return err
}

// Err returns why the run cannot go on, or nil.
func (r *Run) Err() error {
	if r.namespace == nil {
		return nil
	}
	return r.namespace.Err()
}

// Close removes all that the run has created, or with Keep leaves it until its deadline.
// If ctx ends first, the cluster removes it.
func (r *Run) Close(ctx context.Context) error {
	n := r.namespace
	switch {
	case n == nil:
		return nil
	case r.options.Keep && r.last != nil && n.Err() == nil:
		return errors.Join(r.last.putBack(ctx), n.Keep(ctx))
	case n.Err() != nil: // pods cannot be followed, so it is left to the garbage collector
		return n.Close(ctx)
	}
	if err := r.installed.removeAll(ctx); err != nil && ctx.Err() == nil {
		r.options.Note("%v; the cluster removes the rest", err)
	}
	return n.Close(ctx)
}

// noteLeftOut names the objects that are not installed, by the reason.
func (r *Run) noteLeftOut(all []release.LeftOut) {
	var reasons []release.Why
	names := map[release.Why][]string{}
	for _, left := range all {
		if !slices.Contains(reasons, left.Why) && left.Why != release.OwnNamespace && left.Why != release.Unwanted {
			reasons = append(reasons, left.Why)
		}
		names[left.Why] = append(names[left.Why], left.Object.GetKind()+"/"+left.Object.GetName())
	}
	for _, why := range reasons {
		r.options.Note("not installed, because %s: %s", why, strings.Join(names[why], ", "))
	}
}
