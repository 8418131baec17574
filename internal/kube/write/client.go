// Package write changes a cluster. Only the cluster back end of sonde test imports it,
// so that no other command can change anything.
package write

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/sonde/sonde/internal/kube"
)

// requestLimit bounds each request, other than a watch or an exec. It is above the 30 s that a webhook may take.
const requestLimit = 40 * time.Second

// An Object is one of any kind.
type Object = unstructured.Unstructured

// A Client is safe for concurrent use.
type Client struct {
	// Reader reads the same cluster as the same user.
	Reader *kube.Client
	// Server is known after Discover.
	Server

	config  *rest.Config
	rest    *rest.RESTClient
	dynamic *dynamic.DynamicClient
}

// NewClient reads the kubeconfig. It does not contact the server.
func NewClient(config kube.Config) (*Client, error) {
	reader, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	klog.SetLogger(logr.Discard()) // client-go also logs the errors that it returns
	c := &Client{Reader: reader, config: dynamic.ConfigFor(reader.Credentials())}
	c.config.QPS, c.config.WarningHandler = -1, rest.NoWarnings{}
	if c.rest, err = rest.UnversionedRESTClientFor(c.config); err != nil {
		return nil, err
	}
	c.dynamic = dynamic.New(c.rest)
	return c, nil
}

// From converts an object of an API type.
func From[T any](typed *T) *Object {
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(typed) // this fails only for a type that is not of an API
	return &Object{Object: content}
}

// As converts an object to its type.
func As[T any](o *Object) (*T, error) {
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, typed)
}

// Ref returns an object that has only its name. An empty name stands for all of the kind.
func Ref(apiVersion, kind, namespace, name string) *Object {
	o := &Object{}
	o.SetAPIVersion(apiVersion)
	o.SetKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

func (c *Client) resource(o *Object) dynamic.ResourceInterface {
	kind := o.GroupVersionKind()
	return c.dynamic.Resource(kind.GroupVersion().WithResource(c.resources[kind].Name)).Namespace(o.GetNamespace())
}

// change makes a request that must not be cancelled: the caller could not know whether it took effect.
func (c *Client) change(ctx context.Context, verb string, o *Object, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.ask(context.WithoutCancel(ctx), verb, o, do)
}

func (c *Client) ask(ctx context.Context, verb string, o *Object, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	if err := do(limited); err != nil && ctx.Err() == nil {
		return c.explain(verb, o, err)
	}
	return ctx.Err()
}

// Create fails if the object exists. It returns the object as the server stored it.
func (c *Client) Create(ctx context.Context, o *Object) (created *Object, err error) {
	err = c.change(ctx, "create", o, func(ctx context.Context) (err error) {
		created, err = c.resource(o).Create(ctx, o, metav1.CreateOptions{})
		return err
	})
	return created, err
}

// Get reads the object again.
func (c *Client) Get(ctx context.Context, o *Object) (found *Object, err error) {
	err = c.ask(ctx, "get", o, func(ctx context.Context) (err error) {
		found, err = c.resource(o).Get(ctx, o.GetName(), metav1.GetOptions{})
		return err
	})
	return found, err
}

// List returns the objects of that kind and namespace that match the label selector.
func (c *Client) List(ctx context.Context, kind *Object, selector string) (found []Object, err error) {
	err = c.ask(ctx, "list", kind, func(ctx context.Context) error {
		list, err := c.resource(kind).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err == nil {
			found = list.Items
		}
		return err
	})
	return found, err
}

// Patch merges the fields into the object. It fails for another object that has taken the name.
func (c *Client) Patch(ctx context.Context, o *Object, fields map[string]any) error {
	patch := &Object{Object: fields}
	patch.SetUID(o.GetUID())
	data, err := patch.MarshalJSON()
	if err != nil {
		return err
	}
	return c.change(ctx, "patch", o, func(ctx context.Context) error {
		_, err := c.resource(o).Patch(ctx, o.GetName(), types.MergePatchType, data, metav1.PatchOptions{})
		return err
	})
}

// Delete deletes the object, and lets the garbage collector delete what it owns. It leaves another
// object that has taken the name, and one that is gone is no error. grace is for a pod, and may be nil.
func (c *Client) Delete(ctx context.Context, o *Object, grace *int64) error {
	return c.change(ctx, "delete", o, func(ctx context.Context) error {
		err := c.resource(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{
			GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(o.GetUID())),
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
}

// Gone reports whether the object no longer exists.
func (c *Client) Gone(ctx context.Context, o *Object) (bool, error) {
	now, err := c.Get(ctx, o)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && now.GetUID() != o.GetUID(), err
}

// Evict asks the Eviction API to delete the pod. It returns the server's words if a budget does not allow that.
func (c *Client) Evict(ctx context.Context, pod *Object) (refusal string, err error) {
	body, err := From(&policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.GetNamespace(), Name: pod.GetName()},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.GetUID()))},
	}).MarshalJSON()
	if err != nil {
		return "", err
	}
	err = c.change(ctx, "evict", pod, func(ctx context.Context) error {
		err := c.rest.Post().AbsPath(podPath(pod, "eviction")).MaxRetries(0).Body(body).Do(ctx).Error()
		if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
			if refusal = budgetRefusal(failure); refusal != "" {
				return nil
			}
		}
		return err
	})
	return refusal, err
}

// budgetRefusal follows EvictionREST.Create, which answers 500 for a pod that has two budgets.
func budgetRefusal(err *apierrors.StatusError) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	if s := err.ErrStatus; s.Code == http.StatusInternalServerError && severalBudgets.MatchString(s.Message) {
		return s.Message
	}
	return ""
}

func podPath(pod *Object, subresource string) string {
	return fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/%s", pod.GetNamespace(), pod.GetName(), subresource)
}
