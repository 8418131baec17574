// Package kube reads pods and the objects around them from a live cluster, or
// from a saved list. It sends only GET requests, and never asks
// for a Secret.
//
// It and package write are the only importers of client-go. It uses that only for the
// kubeconfig and the transport. The typed clients would double the size of the binary.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth provider that kubectl still has built in
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// firstAnswerLimit is how long a server may take to show that it is there.
	firstAnswerLimit = 10 * time.Second
	// requestLimit is the API server's own default limit on a request.
	requestLimit = time.Minute
	// maxRetries is how often a request is sent again when the server asks for that.
	maxRetries = 5
	// maxErrorBody is how much of an error's body is read.
	maxErrorBody = 16 << 10
	// MaxParallel is how many requests should be under way at once.
	MaxParallel = 16
)

// A Config says which cluster to use, as kubectl's flags of the same names do.
type Config struct {
	Kubeconfig, Context string
	// As and AsGroups are the user and the groups to impersonate.
	As       string
	AsGroups []string
}

// A Client reads one cluster. It is safe for concurrent use.
type Client struct {
	// Namespace is the context's namespace.
	Namespace string

	// credentials is config without the limits on a request's time.
	config, credentials *rest.Config
	server              *url.URL
	http                *http.Client
	// answered is true once the server has answered any request.
	answered atomic.Bool
}

// NewClient reads the kubeconfig. It does not contact the server.
func NewClient(config Config) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = config.Kubeconfig, nil
	overrides := &clientcmd.ConfigOverrides{CurrentContext: config.Context}
	overrides.AuthInfo.Impersonate, overrides.AuthInfo.ImpersonateGroups = config.As, config.AsGroups
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	c := &Client{}
	err := c.configure(loader)
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, text.Hint(errors.New("no cluster is configured"), "set KUBECONFIG, or pass --kubeconfig or --context")
	case err != nil:
		return nil, text.Hint(fmt.Errorf("cannot use the kubeconfig: %w", err), "kubectl config get-contexts shows what it holds")
	}
	return c, nil
}

func (c *Client) configure(loader clientcmd.ClientConfig) (err error) {
	if c.config, err = loader.ClientConfig(); err != nil {
		return err
	}
	if c.Namespace, _, err = loader.Namespace(); err != nil {
		return err
	}
	if c.server, _, err = rest.DefaultServerUrlFor(c.config); err != nil {
		return err
	}
	c.config.UserAgent = "sonde"
	c.credentials = rest.CopyConfig(c.config)
	// This wrapper is inside that of a credential plugin, so the time that a user
	// takes to log in does not count.
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &limitedTransport{next, &c.answered} })
	transport, err := rest.TransportFor(c.config)
	// Through the pod proxy, a redirect would be the app's, and could lead anywhere.
	c.http = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return err
}

// Credentials returns what another client needs to reach the same cluster as the same user.
func (c *Client) Credentials() *rest.Config { return c.credentials }

// A limitedTransport ends a request, with its body, that takes too long.
type limitedTransport struct {
	next     http.RoundTripper
	answered *atomic.Bool
}

func (t *limitedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	limit := firstAnswerLimit
	if t.answered.Load() {
		limit = requestLimit
	}
	ctx, cancel := context.WithCancel(req.Context())
	timer := time.AfterFunc(limit, cancel)
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if inTime := timer.Stop(); err != nil {
		cancel()
		if !inTime {
			err = fmt.Errorf("no answer within %s", text.Seconds(limit))
		}
		return nil, err
	}
	t.answered.Store(true)
	timer.Reset(requestLimit)
	resp.Body = &cancelOnClose{resp.Body, func() { timer.Stop(); cancel() }}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel func()
}

func (b *cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}

// A request names what is read, in the terms of a Role.
type request struct {
	resource
	// namespace is empty for all namespaces, and name for a list.
	namespace, name, subresource string
	query                        url.Values
}

func (r request) permission() Permission {
	p := Permission{Verb: "get", Group: r.group, Resource: r.plural, Namespace: r.namespace}
	if r.name == "" {
		p.Verb = "list"
	}
	if r.subresource != "" {
		p.Resource += "/" + r.subresource
	}
	return p
}

func (c *Client) url(r request) *url.URL {
	parts := []string{"api", "v1"}
	if r.group != "" {
		parts = []string{"apis", r.group, "v1"}
	}
	if r.namespace != "" {
		parts = append(parts, "namespaces", url.PathEscape(r.namespace))
	}
	u := c.server.JoinPath(append(parts, r.plural, url.PathEscape(r.name), r.subresource)...)
	u.Path, u.RawPath = "/"+strings.TrimPrefix(u.Path, "/"), ""
	u.RawQuery = r.query.Encode()
	return u
}

// send makes one GET request, whatever its status.
func (c *Client) send(ctx context.Context, u *url.URL) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json, */*")
	resp, err := c.http.Do(req)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, text.Hint(fmt.Errorf("cannot reach the cluster at %s: %w", c.server.Redacted(), urlErr.Err),
			"check the context and your network with kubectl cluster-info")
	}
	return resp, err
}

// open returns a response with status 200. It waits and tries again while the
// server says that it is too busy.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	for try := 0; ; try++ {
		resp, err := c.send(ctx, c.url(r))
		if err != nil || resp.StatusCode == http.StatusOK {
			return resp, err
		}
		status := readStatus(resp)
		seconds, err := strconv.Atoi(resp.Header.Get("Retry-After"))
		if err != nil || try == maxRetries {
			return nil, statusError(r.permission(), status)
		}
		if !wait.For(ctx, min(time.Duration(seconds)*time.Second, 2*time.Second)) {
			return nil, ctx.Err()
		}
	}
}

// get decodes the answer into value, and returns the server's time.
func (c *Client) get(ctx context.Context, r request, value any) (time.Time, error) {
	resp, err := c.open(ctx, r)
	if err != nil {
		return time.Time{}, err
	}
	defer resp.Body.Close()
	// This is encoding/json/v2, which reads a large cluster in half the time of encoding/json.
	if err := json.UnmarshalRead(resp.Body, value, json.MatchCaseInsensitiveNames(true)); err != nil {
		return time.Time{}, text.Hint(fmt.Errorf("cannot %s: the answer is cut short, or is not from a Kubernetes API server: %w", r.permission(), err),
			"check the context with kubectl cluster-info, and try again")
	}
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return now, nil
}

// pageSize is the same as kubectl's.
const pageSize = 500

// list passes each item to add, a page at a time. It returns the server's time
// at the first page, which is when the whole list was true.
func list[T any](ctx context.Context, c *Client, r request, add func(*T)) (at time.Time, err error) {
	if r.query == nil {
		r.query = url.Values{}
	}
	r.query.Set("limit", strconv.Itoa(pageSize))
	for {
		var page struct {
			Metadata metav1.ListMeta
			Items    []*T
		}
		now, err := c.get(ctx, r, &page)
		if err != nil {
			return at, err
		}
		if at.IsZero() {
			at = now
		}
		for _, item := range page.Items {
			if item != nil {
				add(item)
			}
		}
		if page.Metadata.Continue == "" {
			return at, nil
		}
		r.query.Set("continue", page.Metadata.Continue)
	}
}
