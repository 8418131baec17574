package relay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sonde/sonde/health"
)

// The environment of a relay. The first three names are shared with Istio's agent, or follow it.
const (
	EnvProbers      = "SONDE_PROBERS"
	EnvIstioProbers = "ISTIO_KUBE_APP_PROBERS"
	EnvPodIP        = "INSTANCE_IP"
	EnvPodName      = "POD_NAME"
	EnvPodNamespace = "POD_NAMESPACE"
	EnvPodUID       = "POD_UID"
)

// DefaultPort is clear of the ports that Istio's sidecar uses.
const DefaultPort = 15099

// version is the newest form of an Entry that this release knows.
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
	// TimeoutSeconds limits an attempt; 0 leaves that to the caller.
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// Version is absent, or 1. Unknown keys are skipped, so a release that adds
	// one that bears on the verdict must raise it in the entries that have the key.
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

// A Header is one of a probe's own.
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

// splitRoute gives the zero kind for a hook. Like Istio, it takes either prefix with any ending.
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

// A ConfigError is configuration that the relay cannot serve.
type ConfigError struct {
	Route         string // empty if the fault is not in one entry
	Message, Hint string
}

func (e *ConfigError) Error() string {
	if e.Route == "" {
		return e.Message
	}
	return fmt.Sprintf("entry %q: %s", e.Route, e.Message)
}

// Advice returns the hint.
func (e *ConfigError) Advice() string { return e.Hint }

const example = `write an object such as {"/app-health/web/readyz":{"httpGet":{"path":"/up","port":8080}}}`

// ParseConfig reads and checks a Config. Empty text has no routes. As in Istio,
// unknown keys are skipped and the case of keys does not matter. Errors are of
// type *ConfigError, and never quote a header.
func ParseConfig(text string) (Config, error) {
	var raw map[string]json.RawMessage
	if strings.TrimSpace(text) != "" {
		err := json.Unmarshal([]byte(text), &raw)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, &ConfigError{Message: fmt.Sprintf("not valid JSON at byte %d", syntax.Offset), Hint: example}
		} else if err != nil {
			return nil, &ConfigError{Message: "not a JSON object", Hint: example}
		}
	}
	config := Config{}
	for _, route := range slices.Sorted(maps.Keys(raw)) {
		var entry Entry
		fault := entry.decode(raw[route])
		if !IsRoute(route) {
			fault = &ConfigError{Message: "not a route", Hint: "write /app-health/CONTAINER/ and then livez, readyz or startupz, or /app-lifecycle/CONTAINER/ and then prestopz or poststartz"}
		}
		if fault != nil {
			fault.Route = route
			return nil, fault
		}
		config[route] = entry
	}
	return config, nil
}

func (e *Entry) decode(text []byte) *ConfigError {
	var other struct{ Exec *struct{} }
	err := errors.Join(json.Unmarshal(text, e), json.Unmarshal(text, &other))
	wrong, isWrong := errors.AsType[*json.UnmarshalTypeError](err)
	actions := 0
	for _, has := range []bool{e.HTTPGet != nil, e.TCPSocket != nil, e.GRPC != nil, other.Exec != nil} {
		if has {
			actions++
		}
	}
	switch {
	case e.Version > version:
		return &ConfigError{Message: fmt.Sprintf("it has version %d, and this release reads up to %d", e.Version, version), Hint: "use the release of Sonde that wrote it, or a later one"}
	case isWrong && wrong.Field != "" && wrong.Type.Kind() == reflect.Int32:
		return &ConfigError{Message: wrong.Field + " must be a whole number", Hint: "write it without quotes; sonde inject turns a port's name into its number"}
	case isWrong && wrong.Field != "":
		return &ConfigError{Message: wrong.Field + " has the wrong type", Hint: example}
	case other.Exec != nil:
		return &ConfigError{Message: "exec cannot be relayed", Hint: "leave an exec probe on its container"}
	case actions != 1:
		return &ConfigError{Message: "it must have exactly one of httpGet, tcpSocket and grpc", Hint: example}
	case e.Port() < 1 || e.Port() > 65535:
		return &ConfigError{Message: fmt.Sprintf("port %d is not between 1 and 65535", e.Port()), Hint: "give the port that the app listens on"}
	case e.TimeoutSeconds < 0:
		return &ConfigError{Message: fmt.Sprintf("timeoutSeconds %d is negative", e.TimeoutSeconds), Hint: "give the probe's own timeout"}
	case e.GRPC != nil:
		return oneOf("grpc.mode", e.GRPC.Mode, "Plaintext", "TLS")
	case e.HTTPGet != nil:
		return e.HTTPGet.check()
	}
	return nil
}

func (get *HTTPGet) check() *ConfigError {
	if get.Scheme == "HTTPS" && get.Protocol == "HTTP2" {
		return &ConfigError{Message: "httpGet.protocol HTTP2 is only supported with the scheme HTTP", Hint: "remove protocol: HTTPS uses HTTP/2 if the server offers it"}
	}
	if fault := oneOf("httpGet.scheme", get.Scheme, "HTTP", "HTTPS"); fault != nil {
		return fault
	}
	return oneOf("httpGet.protocol", get.Protocol, "HTTP1", "HTTP2")
}

func oneOf(field, value, first, second string) *ConfigError {
	if value == "" || value == first || value == second {
		return nil
	}
	return &ConfigError{Message: fmt.Sprintf("%s %q is not supported", field, value), Hint: fmt.Sprintf("write %s or %s", first, second)}
}

// String returns compact JSON with the routes in order, as Istio writes it.
func (c Config) String() string {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(c) // strings and numbers always encode
	return strings.TrimSpace(b.String())
}
