package traffic

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// A Request is what a client sends: an HTTP request, a gRPC call or a job. Its
// fields are the keys of an item of request in sonde.yaml.
type Request struct {
	Method  string            `json:"method"`
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers"`
	Body    Body              `json:"body"`
	// Expect is the HTTP status or the gRPC code of a good answer. Nil means any below 400, or OK.
	Expect *int `json:"expect"`
	// Port is a number or a name of the Service or the container. Nil means each port that suits.
	Port *intstr.IntOrString `json:"port"`
	// Stream holds an event stream, a WebSocket or a gRPC stream open.
	Stream bool `json:"stream"`
	// GRPC is a method, as package.Service/Method.
	GRPC string `json:"grpc"`
	// Exec is a command that submits a job and waits for its result.
	Exec []string `json:"exec"`

	// summary is set when the request enters a plan, before its variables are expanded.
	summary Summary
}

// A Body is text. A mapping or a list in its place stands for its JSON.
type Body string

// UnmarshalJSON implements [json.Unmarshaler].
func (b *Body) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(b)) != nil {
		*b = Body(data)
	}
	return nil
}

var (
	methodName = regexp.MustCompile(`^[A-Za-z]+$`)
	grpcMethod = regexp.MustCompile(`^[\w.]+/\w+$`)
	unknownKey = regexp.MustCompile(`unknown field (".*")`)
)

// ParseRequest reads "METHOD PATH", or a YAML mapping. Its errors quote no value,
// since that may be a token.
func ParseRequest(s string) (r Request, err error) {
	if strings.HasPrefix(strings.TrimSpace(s), "{") {
		err = yaml.UnmarshalStrict([]byte(s), &r)
	} else if words := strings.Fields(s); len(words) == 2 {
		r.Method, r.Path = words[0], words[1]
	} else {
		return r, errors.New("want a method, a space, and a path that begins with /")
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return r, fmt.Errorf("%s cannot be a %s", wrong.Field, wrong.Value)
	} else if m := unknownKey.FindStringSubmatch(fmt.Sprint(err)); m != nil {
		return r, fmt.Errorf("it has no key %s, only method, path, headers, body, expect, port, stream, grpc and exec", m[1])
	} else if err != nil {
		return r, errors.New("it is not a YAML mapping")
	}
	if r.GRPC = strings.TrimPrefix(r.GRPC, "/"); r.Path != "" {
		r.Method = strings.ToUpper(cmp.Or(r.Method, http.MethodGet))
	}
	return r, r.check()
}

func (r Request) check() error {
	_, pathErr := url.ParseRequestURI(r.Path)
	kinds := slices.DeleteFunc([]bool{r.Path != "", r.GRPC != "", len(r.Exec) > 0},
		func(given bool) bool { return !given })
	switch {
	case len(kinds) != 1:
		return errors.New("it needs exactly one of path, grpc and exec")
	case r.Exec != nil && (r.Headers != nil || r.Body != "" || r.Expect != nil || r.Port != nil || r.Stream):
		return errors.New("exec goes with no other key")
	case r.Path == "" && r.Method != "":
		return errors.New("method goes only with path")
	case r.GRPC != "" && !grpcMethod.MatchString(r.GRPC):
		return errors.New("grpc must have the form package.Service/Method")
	case r.GRPC != "" && r.Expect != nil && (*r.Expect < 0 || *r.Expect > int(codes.Unauthenticated)):
		return errors.New("expect must be a gRPC code, from 0 to 16")
	case r.Path == "":
	case !methodName.MatchString(r.Method) || !strings.HasPrefix(r.Path, "/"):
		return errors.New("want a method, and a path that begins with /")
	case pathErr != nil:
		return errors.New("the path is not valid in a URL")
	case r.Expect != nil && (*r.Expect < 200 || *r.Expect > 599):
		return errors.New("expect must be an HTTP status, from 200 to 599")
	}
	for name, value := range r.Headers {
		if err := checkHeader(name, value); err != nil {
			return err
		}
	}
	return nil
}

// ParseHeader reads "NAME: VALUE".
func ParseHeader(s string) (name, value string, err error) {
	name, value, found := strings.Cut(s, ":")
	if !found {
		return "", "", errors.New("want NAME: VALUE")
	}
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	return name, value, checkHeader(name, value)
}

func checkHeader(name, value string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("a header's name may hold no space or separator")
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of the header %s holds a line break or a control character", name)
	}
	return nil
}

// String names the request, without its query, headers, body and arguments.
func (r Request) String() string {
	switch {
	case r.Exec != nil:
		return "exec " + text.Shorten(redact.Tail(strings.Join(r.Exec[:min(len(r.Exec), 2)], " ")), 40)
	case r.GRPC != "":
		return r.GRPC
	}
	return redact.Tail(r.Method + " " + r.Path)
}

func (r Request) summarized() Request {
	r.summary = Summary{Label: r.String(), Kind: Work}
	switch {
	case r.Exec != nil:
		r.summary.Kind = Job
	case r.Stream:
		r.summary.Kind = Stream
	case r.Method == http.MethodGet && r.Headers == nil && r.Expect == nil && !strings.ContainsAny(r.Path, "?$"):
		r.summary.PlainPath = r.Path
	}
	return r
}

// idempotent follows section 9.2.2 of RFC 9110. A health call changes nothing either.
func (r Request) idempotent() bool {
	return r.summary.Kind == HealthCall ||
		slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}, r.Method)
}

// outcomeOf judges a complete answer.
func (r Request) outcomeOf(status Status) Outcome {
	switch {
	case r.Expect == nil && status.good(), r.Expect != nil && *r.Expect == status.number():
		return Succeeded
	case status.serverError(), r.Expect != nil && status != http.StatusTooManyRequests:
		return BadAnswer
	}
	return Rejected
}

var (
	getRoot    = Request{Method: http.MethodGet, Path: "/"}.summarized()
	healthCall = Request{GRPC: "grpc.health.v1.Health/Check",
		summary: Summary{Label: "gRPC health calls", Kind: HealthCall}}
	connection = Request{summary: Summary{Label: "bare connections", Kind: Connection}}
)
