package write

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/sonde/sonde/internal/kube"
)

// A Server is what an API server says of itself.
type Server struct {
	// Version is a release such as v1.34.3.
	Version string
	// Addresses are where the server listens, as HOST:PORT.
	Addresses []string

	resources map[schema.GroupVersionKind]metav1.APIResource
}

// Serves reports whether the server knows the kind, and whether its objects have a namespace.
func (s Server) Serves(kind schema.GroupVersionKind) (served, namespaced bool) {
	resource, served := s.resources[kind]
	return served, resource.Namespaced
}

// APIVersions returns what a chart finds in .Capabilities.APIVersions.
func (s Server) APIVersions() (all []string) {
	for kind := range s.resources {
		all = append(all, kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Discover fills in c.Server. No other request may be under way.
// The discovery client of client-go would link the types of every API group.
func (c *Client) Discover(ctx context.Context) error {
	var release version.Info
	var core metav1.APIVersions
	var others metav1.APIGroupList
	for path, into := range map[string]any{"/version": &release, "/api": &core, "/apis": &others} {
		if err := c.read(ctx, path, into); err != nil {
			return err
		}
	}
	s := Server{Version: release.GitVersion, resources: map[schema.GroupVersionKind]metav1.APIResource{}}
	for _, address := range core.ServerAddressByClientCIDRs {
		s.Addresses = append(s.Addresses, address.ServerAddress)
	}
	paths := []string{"/api/v1"}
	for _, group := range others.Groups {
		for _, v := range group.Versions {
			paths = append(paths, "/apis/"+v.GroupVersion)
		}
	}
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(kube.MaxParallel)
	for _, path := range paths {
		reading.Go(func() error {
			var list metav1.APIResourceList
			err := c.read(ctx, path, &list)
			if apierrors.IsServiceUnavailable(err) || apierrors.IsNotFound(err) { // an add-on that is down, or was just removed
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			for _, resource := range list.APIResources {
				if !strings.Contains(resource.Name, "/") {
					s.resources[schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind)] = resource
				}
			}
			return err
		})
	}
	err := reading.Wait()
	if err == nil {
		c.Server = s
	}
	return err
}

func (c *Client) read(ctx context.Context, path string, into any) error {
	return c.ask(ctx, "read", Ref("", "the API's", "", path), func(ctx context.Context) error {
		result := c.rest.Get().AbsPath(path).SetHeader("Accept", "application/json").MaxRetries(1).Do(ctx)
		if err := result.Error(); err != nil {
			return err
		}
		data, _ := result.Raw() // its error is the one above
		return json.Unmarshal(data, into)
	})
}

// Now returns the server's time, so that the user's clock does not matter.
func (c *Client) Now(ctx context.Context) (now time.Time, err error) {
	err = c.ask(ctx, "read", Ref("", "the API's", "", "/version"), func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.rest.Get().AbsPath("/version").URL().String(), nil)
		if err != nil {
			return err
		}
		response, err := c.rest.Client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		now, err = http.ParseTime(response.Header.Get("Date"))
		return err
	})
	return now, err
}
