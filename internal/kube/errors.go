package kube

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/text"
)

// ErrNotFound is wrapped by the error for an object that does not exist.
var ErrNotFound = errors.New("not found")

// A Permission is what a Role must allow for a request.
type Permission struct {
	Verb, Group, Resource string
	// Namespace is empty for all namespaces.
	Namespace string
}

// String returns, for example, `get replicasets.apps in namespace "shop"`.
func (p Permission) String() string {
	resource := p.Resource
	if p.Group != "" {
		resource += "." + p.Group
	}
	switch {
	case p.Resource == namespaces.plural:
		return p.Verb + " " + resource
	case p.Namespace == "":
		return fmt.Sprintf("%s %s in all namespaces", p.Verb, resource)
	}
	return fmt.Sprintf("%s %s in namespace %q", p.Verb, resource, p.Namespace)
}

// A ForbiddenError is a request that the user has no permission for.
type ForbiddenError struct{ Permission }

func (e *ForbiddenError) Error() string { return "you may not " + e.String() }

// Advice returns the hint.
func (e *ForbiddenError) Advice() string {
	if e.Namespace == "" {
		return "name one namespace with -n, or ask for a ClusterRole with the rules in Sonde's docs/why.md"
	}
	return "ask for a Role with the rules in Sonde's docs/why.md"
}

// readStatus reads and closes the body of a response that is an error. A body
// that is not the API server's own, such as a proxy's page, gives only a code.
func readStatus(resp *http.Response) metav1.Status {
	defer resp.Body.Close()
	var status metav1.Status
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxErrorBody)).Decode(&status); err != nil || status.Kind != "Status" {
		status = metav1.Status{}
	}
	status.Code = int32(resp.StatusCode)
	return status
}

func statusError(p Permission, status metav1.Status) error {
	switch status.Code {
	case http.StatusForbidden:
		return &ForbiddenError{p}
	case http.StatusUnauthorized:
		return text.Hint(errors.New("the cluster does not accept your credentials"), "log in again, and check with kubectl auth whoami")
	case http.StatusNotFound:
		return fmt.Errorf("cannot %s: %w", p, ErrNotFound)
	}
	const maxMessage = 300
	message := cmp.Or(status.Message, http.StatusText(int(status.Code)))
	return fmt.Errorf("cannot %s: the server answers %d: %s", p, status.Code, text.Shorten(message, maxMessage))
}
