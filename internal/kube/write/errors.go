package write

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sonde/sonde/internal/text"
)

var (
	severalBudgets = regexp.MustCompile(`(?i)more than one PodDisruptionBudget`)
	// byRBAC matches the messages of the authorizer, and of the check that nobody grants more than they have.
	byRBAC = regexp.MustCompile(`cannot \w+ resource|attempting to grant RBAC permissions`)
)

// ErrUnreachable is wrapped by the error of a request that got no answer.
var ErrUnreachable = errors.New("the connection to the cluster is lost")

// Describe returns, for example, `Deployment "web"`.
func Describe(o *Object) string {
	if o.GetName() == "" {
		return "objects of the kind " + o.GetKind()
	}
	return fmt.Sprintf("%s %q", o.GetKind(), o.GetName())
}

// explain says what was tried, and what to do. The functions of apierrors still work on the result.
func (c *Client) explain(verb string, o *Object, err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return text.Hint(fmt.Errorf("cannot %s %s: %w: %w", verb, Describe(o), ErrUnreachable, failed.Err),
			"check the context and your network with kubectl cluster-info")
	}
	if apierrors.IsUnauthorized(err) {
		return text.Hint(fmt.Errorf("cannot %s %s: the cluster does not accept your credentials: %w", verb, Describe(o), err),
			"they may have expired: log in again, and check with kubectl auth whoami")
	}
	hint := RefusalHint(err.Error())
	if err = fmt.Errorf("cannot %s %s: %w", verb, Describe(o), err); hint == "" {
		return err
	}
	return text.Hint(err, "%s", hint)
}

// RefusalHint returns the way out of the API server's refusal, or "".
func RefusalHint(message string) string {
	switch {
	case byRBAC.MatchString(message):
		return "ask for the permissions in Sonde's docs/cluster.md"
	case strings.Contains(message, "quota"):
		return "the namespace's ResourceQuota must have room for the input, Sonde's own pods and some further replicas"
	case strings.Contains(message, "violates PodSecurity"):
		return "give the pod the securityContext that this cluster asks for, or test in another cluster"
	case strings.Contains(message, "webhook"), strings.Contains(message, "AdmissionPolicy"):
		return "a policy of the cluster stands in the way: ask its owner, or test in another cluster"
	}
	return ""
}
