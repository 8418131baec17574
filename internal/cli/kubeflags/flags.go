// Package kubeflags holds kubectl's flags, for the commands that read a cluster.
package kubeflags

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/text"
)

// Flags say which cluster is read, and which part of it.
type Flags struct {
	kube.Config

	cmd                 *cobra.Command
	namespace, selector string
	allNamespaces       bool
}

// AddFlags adds -n, -A, -l, --context, --kubeconfig, --as and --as-group to cmd.
func AddFlags(cmd *cobra.Command) *Flags {
	f := &Flags{cmd: cmd}
	set := cmd.Flags()
	set.StringVarP(&f.namespace, "namespace", "n", "", "the `namespace` to look in (default: the context's)")
	set.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	set.StringVarP(&f.selector, "selector", "l", "", "only the pods with these `labels`, such as app=web")
	set.StringVar(&f.Context, "context", "", "the kubeconfig's `context` to use")
	set.StringVar(&f.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` to use")
	set.StringVar(&f.As, "as", "", "the `user` to impersonate")
	set.StringArrayVar(&f.AsGroups, "as-group", nil, "a `group` to impersonate (repeatable)")
	return f
}

// Scope returns what the flags and the KIND/NAME arguments select. Its namespace
// is empty, for all, unless -n names one.
func (f *Flags) Scope(args []string) (scope kube.Scope, err error) {
	switch {
	case f.allNamespaces && f.namespace != "":
		return scope, cli.Usage(f.cmd, errors.New("-n and -A cannot be used together"))
	case f.namespace != "" && len(validation.IsDNS1123Label(f.namespace)) > 0:
		return scope, text.Hint(fmt.Errorf("-n %q is not the name of a namespace", f.namespace), "list them with kubectl get namespaces")
	}
	scope.Namespace = f.namespace
	if f.selector != "" {
		if scope.Selector, err = labels.Parse(f.selector); err != nil {
			return scope, text.Hint(fmt.Errorf("-l %q: %w", f.selector, err), "write it as for kubectl, such as app=web,tier!=cache")
		}
	}
	for _, arg := range args {
		target, err := kube.ParseTarget(arg)
		if err != nil {
			return scope, err
		}
		scope.Targets = append(scope.Targets, target)
	}
	return scope, nil
}

// Connect returns the cluster's client, and the scope in the context's namespace
// unless a flag says otherwise.
func (f *Flags) Connect(args []string) (*kube.Client, kube.Scope, error) {
	scope, err := f.Scope(args)
	if err != nil {
		return nil, scope, err
	}
	client, err := kube.NewClient(f.Config)
	if err == nil && !f.allNamespaces {
		scope.Namespace = cmp.Or(scope.Namespace, client.Namespace)
	}
	return client, scope, err
}

// Warn prints each different error once.
func Warn(streams *cli.Streams, errs []error) {
	seen := map[string]bool{}
	for _, err := range errs {
		if err != nil && !seen[err.Error()] {
			seen[err.Error()] = true
			streams.Warn(err.Error(), text.HintOf(err))
		}
	}
}
