package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const portHint = "give the port that the app listens on"

func (b *builder) forbidProbes(at Path, c *corev1.Container, detail, hint string) {
	if c.Lifecycle != nil {
		b.reject(at.Key(keyLifecycle), field.Forbidden(nil, detail), hint)
	}
	for _, p := range probesOf(c) {
		b.reject(at.Key(p.key), field.Forbidden(nil, detail), hint)
	}
}

func (b *builder) validateProbes(at Path, c *corev1.Container) {
	for _, h := range hooksOf(c) {
		b.validateHandler(at.Key(keyLifecycle, h.key), corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket}, h.Sleep)
	}
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		b.validateStopSignal(at.Key(keyLifecycle, "stopSignal"), *c.Lifecycle.StopSignal)
	}
	for _, p := range probesOf(c) {
		b.validateHandler(at.Key(p.key), p.ProbeHandler, nil)
		b.validateTimings(at.Key(p.key), p)
	}
}

// linuxSignal matches the names that the API server's validateStopSignal accepts.
var linuxSignal = regexp.MustCompile(`^SIG(ABRT|ALRM|BUS|CHLD|CLD|CONT|FPE|HUP|ILL|INT|IO|IOT|KILL|PIPE|POLL|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|` +
	`TERM|TRAP|TSTP|TTIN|TTOU|URG|USR1|USR2|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)

func (b *builder) validateStopSignal(at Path, signal corev1.Signal) {
	switch os := b.Pod.Spec.OS; {
	case os == nil:
		b.reject(at, field.Forbidden(nil, "may not be set for containers with empty `spec.os.name`"), "add os: {name: linux} to the pod spec")
	case os.Name == corev1.Windows:
		oneOf(b, at, signal, corev1.SIGKILL, corev1.SIGTERM)
	case !linuxSignal.MatchString(string(signal)):
		b.reject(at, field.NotSupported[string](nil, string(signal), nil), "write a signal's full name in upper case, such as SIGQUIT")
	}
}

func (b *builder) validateTimings(at Path, p keyedProbe) {
	for _, f := range []struct {
		key   string
		value int32
	}{
		{"initialDelaySeconds", p.InitialDelaySeconds},
		{"timeoutSeconds", p.TimeoutSeconds},
		{"periodSeconds", p.PeriodSeconds},
		{"successThreshold", p.SuccessThreshold},
		{"failureThreshold", p.FailureThreshold},
	} {
		if f.value < 0 {
			b.reject(at.Key(f.key), field.Invalid(nil, f.value, "must be greater than or equal to 0"), "leave it out for the default")
		}
	}
	if grace := p.TerminationGracePeriodSeconds; grace != nil {
		at := at.Key("terminationGracePeriodSeconds")
		if *grace <= 0 {
			b.reject(at, field.Invalid(nil, *grace, "must be greater than 0"), "write 1 for the quickest kill, or leave it out for the pod's grace period")
		}
		if p.key == keyReadiness {
			b.reject(at, field.Invalid(nil, *grace, "must not be set for readinessProbes"), "remove it: a readiness probe never kills")
		}
	}
	if p.key != keyReadiness && p.SuccessThreshold != 1 {
		b.reject(at.Key("successThreshold"), field.Invalid(nil, p.SuccessThreshold, "must be 1"), "remove it: only a readiness probe can ask for several successes")
	}
}

// validateHandler validates the first handler, and forbids the others.
func (b *builder) validateHandler(at Path, h corev1.ProbeHandler, sleep *corev1.SleepAction) {
	first := ""
	chosen := func(key string, present bool) bool {
		if present && first != "" {
			b.reject(at.Key(key), field.Forbidden(nil, "may not specify more than 1 handler type"),
				fmt.Sprintf("keep %s or %s; if Helm or kustomize merged yours with a default, set the default to null", first, key))
		} else if present {
			first = key
		}
		return first == key
	}
	if chosen("exec", h.Exec != nil) && len(h.Exec.Command) == 0 {
		b.reject(at.Key("exec", "command"), field.Required(nil, ""), "list the program and its arguments")
	}
	if chosen("httpGet", h.HTTPGet != nil) {
		b.validateHTTPGet(at.Key("httpGet"), h.HTTPGet)
	}
	if chosen("tcpSocket", h.TCPSocket != nil) {
		b.validatePort(at.Key("tcpSocket", "port"), h.TCPSocket.Port)
	}
	if chosen("grpc", h.GRPC != nil) {
		b.validatePortNumber(at.Key("grpc", "port"), h.GRPC.Port)
		if h.GRPC.Mode != nil {
			oneOf(b, at.Key("grpc", "mode"), *h.GRPC.Mode, "Plaintext", "TLS")
		}
	}
	if grace := *b.Pod.Spec.TerminationGracePeriodSeconds; chosen("sleep", sleep != nil) && (sleep.Seconds < 0 || sleep.Seconds > grace) {
		detail := fmt.Sprintf("must be non-negative and less than terminationGracePeriodSeconds (%d)", grace)
		b.reject(at.Key("sleep"), field.Invalid(nil, sleep.Seconds, detail), "shorten the sleep, or raise the pod's terminationGracePeriodSeconds")
	}
	if first == "" {
		hint := "add one of httpGet, tcpSocket, grpc and exec, or remove the probe"
		if slices.Contains(at, Step{Key: keyLifecycle}) {
			hint = "add one of exec, httpGet and sleep, or remove the hook"
		}
		b.rejectAs(NoHandler, at, field.Required(nil, "must specify a handler type"), hint)
	}
}

func (b *builder) validateHTTPGet(at Path, get *corev1.HTTPGetAction) {
	b.validatePort(at.Key("port"), get.Port)
	oneOf(b, at.Key("scheme"), get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
	for i, header := range get.HTTPHeaders {
		if !b.undecoded[at.Key("httpHeaders").Index(i).String()] {
			b.rejectEach(at.Key("httpHeaders"), headerName(header.Name), validation.IsHTTPHeaderName(header.Name),
				"give each header a name of letters, digits and hyphens, and a separate value")
		}
	}
	if get.Protocol == nil {
		return
	}
	oneOf(b, at.Key("protocol"), *get.Protocol, "HTTP1", "HTTP2")
	switch {
	case *get.Protocol != "HTTP2":
	case get.Scheme != corev1.URISchemeHTTP:
		b.reject(at.Key("protocol"), field.Invalid(nil, "HTTP2", "is only supported with HTTP (H2C)"), "remove protocol: over HTTPS the kubelet negotiates HTTP/2 by itself")
	case get.Host != "":
		b.reject(at.Key("host"), field.Invalid(nil, get.Host, "must be empty when `protocol` is \"HTTP2\""), "remove host: an h2c probe always goes to the pod's IP")
	}
}

// headerName hides the value in a name such as "Authorization: Bearer …".
func headerName(name string) string {
	if i := slices.Index([]byte(name), ':'); i >= 0 && i < len(name)-1 {
		return name[:i+1] + " …"
	}
	return name
}

func (b *builder) validatePort(at Path, port intstr.IntOrString) {
	if port.Type == intstr.Int {
		b.validatePortNumber(at, port.IntVal)
		return
	}
	hint := "write a port number, or the name of one of the container's ports"
	if _, err := strconv.Atoi(port.StrVal); err == nil {
		hint = "remove the quotes: in quotes, a number is taken for a port's name"
	}
	b.rejectEach(at, port.StrVal, validation.IsValidPortName(port.StrVal), hint)
}

func (b *builder) validatePortNumber(at Path, port int32) {
	b.rejectEach(at, port, validation.IsValidPortNum(int(port)), portHint)
}
