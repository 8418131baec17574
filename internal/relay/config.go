package relay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// The relay's environment variables. All except EnvProbers and EnvPodUID have Istio's names.
const (
	EnvProbers      = "SONDE_PROBERS"
	EnvIstioProbers = "ISTIO_KUBE_APP_PROBERS"
	EnvPodIP        = "INSTANCE_IP"
	EnvPodName      = "POD_NAME"
	EnvPodNamespace = "POD_NAMESPACE"
	EnvPodUID       = "POD_UID"
)

// DefaultPort differs from every port that Istio's sidecar uses.
const DefaultPort = 15099

// version is the newest format of an Entry that this release reads.
const version = 1

// Config maps each route to the probe or hook that it stands for. It is stored
// in manifests, in the JSON of Istio's pilot-agent, so every later release must
// read what this one writes.
type Config map[string]Entry

// An Entry has exactly one action.
type Entry struct {
	HTTPGet   *HTTPGet   `json:"httpGet,omitempty"`
	TCPSocket *TCPSocket `json:"tcpSocket,omitempty"`
	GRPC      *GRPC      `json:"grpc,omitempty"`
	// TimeoutSeconds limits an attempt; with 0, it lasts until the caller hangs up.
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// Version is absent, or 1. Old relays skip unknown keys. So a release that adds
	// a key which changes the verdict must raise Version in the entries that use it.
	Version int32 `json:"version,omitempty"`
}

// HTTPGet is core/v1's action of that name, with the port as a number.
type HTTPGet struct {
	Path        string   `json:"path,omitempty"`
	Port        int32    `json:"port"`
	Host        string   `json:"host,omitempty"` // never dialled
	Scheme      string   `json:"scheme,omitempty"`
	HTTPHeaders []Header `json:"httpHeaders,omitempty"`
	Protocol    string   `json:"protocol,omitempty"`
}

// A Header is an item of a probe's httpHeaders.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// TCPSocket is core/v1's action of that name, with the port as a number.
type TCPSocket struct {
	Port int32  `json:"port"`
	Host string `json:"host,omitempty"` // never dialled
}

// GRPC is core/v1's action of that name.
type GRPC struct {
	Port    int32   `json:"port"`
	Service *string `json:"service"`
	Mode    string  `json:"mode,omitempty"`
}

// Port returns the port that the entry's action dials.
func (e Entry) Port() int {
	switch {
	case e.HTTPGet != nil:
		return int(e.HTTPGet.Port)
	case e.TCPSocket != nil:
		return int(e.TCPSocket.Port)
	}
	return int(e.GRPC.Port)
}

// Host returns the host that the entry names, which the relay ignores.
func (e Entry) Host() string {
	switch {
	case e.HTTPGet != nil:
		return e.HTTPGet.Host
	case e.TCPSocket != nil:
		return e.TCPSocket.Host
	}
	return ""
}

const (
	probePrefix = "/app-health/"
	hookPrefix  = "/app-lifecycle/"
)

var routeNames = [...]string{health.Startup: "startupz", health.Liveness: "livez", health.Readiness: "readyz"}

// ProbeRoute returns the route of a container's probe.
func ProbeRoute(container string, kind health.Kind) string {
	return probePrefix + container + "/" + routeNames[kind]
}

// HookRoute returns the route of a container's hook, "postStart" or "preStop".
func HookRoute(container, hook string) string {
	return hookPrefix + container + "/" + strings.ToLower(hook) + "z"
}

// IsRoute reports whether path has the form of a route.
func IsRoute(path string) bool {
	_, _, ok := splitRoute(path)
	return ok
}

// splitRoute returns kind 0 for a hook. Like Istio, it accepts every ending after either prefix.
func splitRoute(path string) (container string, kind health.Kind, ok bool) {
	rest, ok := strings.CutPrefix(path, probePrefix)
	if !ok {
		rest, ok = strings.CutPrefix(path, hookPrefix)
	}
	container, name, _ := strings.Cut(rest, "/")
	if i := slices.Index(routeNames[:], name); i > 0 {
		return container, health.Kind(i), ok && container != ""
	}
	return container, 0, ok && container != "" && (name == "prestopz" || name == "poststartz")
}

// badConfig returns an error with a hint.
func badConfig(hint, format string, args ...any) error {
	return text.Hint(fmt.Errorf(format, args...), "%s", hint)
}

func inEntry(route string, err error) error { return fmt.Errorf("entry %q: %w", route, err) }

const example = `write an object such as {"/app-health/web/readyz":{"httpGet":{"path":"/up","port":8080}}}`

// ParseConfig reads a Config, and checks that the relay can serve it. Empty text
// has no routes. As in Istio, unknown keys are skipped and the case of keys does
// not matter. Errors never quote a header.
func ParseConfig(stored string) (Config, error) {
	config, err := DecodeConfig(stored)
	if err != nil {
		return nil, err
	}
	for _, route := range slices.Sorted(maps.Keys(config)) {
		if port := config[route].Port(); port < 1 || port > 65535 {
			return nil, inEntry(route, badConfig("give the port that the app listens on", "port %d is not between 1 and 65535", port))
		}
	}
	return config, nil
}

// DecodeConfig is ParseConfig without the check of port numbers. The first release
// could store port 0, and inject must be able to undo that.
func DecodeConfig(stored string) (Config, error) {
	var raw map[string]json.RawMessage
	if strings.TrimSpace(stored) != "" {
		err := json.Unmarshal([]byte(stored), &raw)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, badConfig(example, "not valid JSON at byte %d", syntax.Offset)
		} else if err != nil {
			return nil, badConfig(example, "not a JSON object")
		}
	}
	config := Config{}
	for _, route := range slices.Sorted(maps.Keys(raw)) {
		if !IsRoute(route) {
			return nil, inEntry(route, badConfig("write /app-health/CONTAINER/ and then livez, readyz or startupz, or /app-lifecycle/CONTAINER/ and then prestopz or poststartz", "not a route"))
		}
		var entry Entry
		if err := entry.decode(raw[route]); err != nil {
			return nil, inEntry(route, err)
		}
		config[route] = entry
	}
	return config, nil
}

func (e *Entry) decode(data []byte) error {
	var other struct{ Exec *struct{} }
	err := errors.Join(json.Unmarshal(data, e), json.Unmarshal(data, &other))
	wrong, isWrong := errors.AsType[*json.UnmarshalTypeError](err)
	actions := 0
	for _, has := range []bool{e.HTTPGet != nil, e.TCPSocket != nil, e.GRPC != nil, other.Exec != nil} {
		if has {
			actions++
		}
	}
	switch {
	case e.Version > version:
		return badConfig("use the release of Sonde that wrote it, or a later one", "it has version %d, and this release reads up to %d", e.Version, version)
	case isWrong && wrong.Field != "" && wrong.Type.Kind() == reflect.Int32:
		return badConfig("write it without quotes; sonde inject turns a port's name into its number", "%s must be a whole number", wrong.Field)
	case isWrong && wrong.Field != "":
		return badConfig(example, "%s has the wrong type", wrong.Field)
	case other.Exec != nil:
		return badConfig("leave an exec probe on its container", "exec cannot be relayed")
	case actions != 1:
		return badConfig(example, "it must have exactly one of httpGet, tcpSocket and grpc")
	case e.TimeoutSeconds < 0:
		return badConfig("give the probe's own timeout", "timeoutSeconds %d is negative", e.TimeoutSeconds)
	case e.GRPC != nil:
		return oneOf("grpc.mode", e.GRPC.Mode, "Plaintext", "TLS")
	case e.HTTPGet != nil:
		return e.HTTPGet.check()
	}
	return nil
}

func (get *HTTPGet) check() error {
	if get.Scheme == "HTTPS" && get.Protocol == "HTTP2" {
		return badConfig("remove protocol: HTTPS uses HTTP/2 if the server offers it", "httpGet.protocol HTTP2 is only supported with the scheme HTTP")
	}
	if err := oneOf("httpGet.scheme", get.Scheme, "HTTP", "HTTPS"); err != nil {
		return err
	}
	return oneOf("httpGet.protocol", get.Protocol, "HTTP1", "HTTP2")
}

func oneOf(field, value, first, second string) error {
	if value == "" || value == first || value == second {
		return nil
	}
	return badConfig(fmt.Sprintf("write %s or %s", first, second), "%s %q is not supported", field, value)
}

// secretHeaderValues returns the header values that the relay's log and replies must not repeat.
func (c Config) secretHeaderValues() (values []string) {
	for _, entry := range c {
		for _, h := range cmp.Or(entry.HTTPGet, &HTTPGet{}).HTTPHeaders {
			if !redact.IsPublicHeader(h.Name, h.Value) {
				values = append(values, h.Value)
			}
		}
	}
	return values
}

// String returns compact JSON with the routes in order, as Istio writes it.
func (c Config) String() string {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(c) // strings and numbers always encode
	return strings.TrimSpace(b.String())
}
