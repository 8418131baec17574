// Package kubetest is an API server for tests and benchmarks. It serves the
// objects that it is given, in pages, and records each request.
package kubetest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

// A Server listens on loopback, with TLS.
type Server struct {
	*httptest.Server

	mu       sync.Mutex
	objects  map[string][]object // by resource
	handlers map[string]http.HandlerFunc
	requests []string
}

type object struct {
	Kind     string
	Metadata struct {
		Namespace, Name string
		Labels          map[string]string
	}
	// These are an event's.
	Type, Reason string

	data []byte
}

// New starts a server without objects.
func New() *Server {
	s := &Server{objects: map[string][]object{}, handlers: map[string]http.HandlerFunc{}}
	s.Server = httptest.NewTLSServer(http.HandlerFunc(s.serve))
	return s
}

// Kubeconfig returns a kubeconfig for the server at url, whose namespace is "shop".
func Kubeconfig(url string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: test,
 clusters: [{name: test, cluster: {server: %q, insecure-skip-tls-verify: true}}],
 users: [{name: test, user: {token: test}}],
 contexts: [{name: test, context: {cluster: test, user: test, namespace: shop}}]}`, url)
}

// Add adds one object, in YAML or JSON.
func (s *Server) Add(text string) (err error) {
	o := object{data: []byte(text)}
	if !json.Valid(o.data) {
		if o.data, err = yaml.YAMLToJSON(o.data); err != nil {
			return err
		}
	}
	if err := json.Unmarshal(o.data, &o); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	resource := strings.ToLower(o.Kind) + "s"
	s.objects[resource] = append(s.objects[resource], o)
	return nil
}

// Handle replaces the answers for a resource, such as "events" or "pods/log".
func (s *Server) Handle(resource string, handler http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[resource] = handler
}

// Status returns a handler that answers with one of the API server's own errors.
func Status(code int, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "code": %d, "message": %q, "details": {"kind": "pods"}}`, code, message)
	}
}

// Requests returns those so far, each as METHOD PATH?QUERY.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts, namespace := strings.Split(path, "/"), ""
	if len(parts) > 2 && parts[0] == "namespaces" {
		namespace, parts = parts[1], parts[2:]
	}
	resource := parts[0]
	if len(parts) > 2 {
		resource += "/" + parts[2]
	}
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.RequestURI())
	handler, objects := s.handlers[resource], s.objects[resource]
	s.mu.Unlock()

	switch {
	case handler != nil:
		handler(w, r)
	case len(parts) == 1:
		list(w, r, namespace, objects)
	default:
		i := slices.IndexFunc(objects, func(o object) bool { return o.Metadata.Namespace == namespace && o.Metadata.Name == parts[1] })
		if i < 0 {
			Status(http.StatusNotFound, "not found")(w, r)
			return
		}
		_, _ = w.Write(objects[i].data) // the client reports a broken connection
	}
}

func list(w http.ResponseWriter, r *http.Request, namespace string, objects []object) {
	query := r.URL.Query()
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	limit, limitErr := strconv.Atoi(query.Get("limit"))
	if labelErr != nil || fieldErr != nil || limitErr != nil {
		Status(http.StatusBadRequest, "a list needs a limit and valid selectors")(w, r)
		return
	}
	at, _ := strconv.Atoi(query.Get("continue")) // 0 on the first page
	var items []string
	for ; at < len(objects) && len(items) < limit; at++ {
		o := objects[at]
		if (namespace == "" || o.Metadata.Namespace == namespace) && byLabel.Matches(labels.Set(o.Metadata.Labels)) &&
			byField.Matches(fields.Set{"type": o.Type, "reason": o.Reason, "metadata.name": o.Metadata.Name}) {
			items = append(items, string(o.data))
		}
	}
	next := ""
	if at < len(objects) {
		next = strconv.Itoa(at)
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"metadata": {"continue": %q}, "items": [%s]}`, next, strings.Join(items, ","))
}
