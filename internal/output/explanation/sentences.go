package explanation

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// A section is a few sentences under a heading.
type section struct{ heading, text string }

// probeSections describes each probe with its defaults filled in.
func probeSections(c *explain.Container) (sections []section) {
	for _, kind := range health.Kinds() {
		check := c.Plan.Checks.Get(kind)
		if check == nil {
			continue
		}
		settings := fmt.Sprintf("every %s, timeout %s", text.Duration(check.Period), text.Duration(check.Timeout))
		if check.InitialDelay > 0 {
			settings += fmt.Sprintf(", not before %s from container start", text.Duration(check.InitialDelay))
		}
		if c.Relayed[kind] {
			settings += ", through the relay"
		}
		sections = append(sections, section{kind.String(), action(manifest.ProbeOf(c.Spec, kind), check.Prober) + "\n" + settings})
	}
	return sections
}

func action(spec *corev1.Probe, prober probe.Prober) string {
	address := func(host string, port int) string { return net.JoinHostPort(cmp.Or(host, "POD"), strconv.Itoa(port)) }
	var s string
	switch p := prober.(type) {
	case *probe.HTTP:
		u := p.URL()
		u.Host, u.User, u.Path, u.Fragment = address(p.Host, p.Port), nil, cmp.Or(u.Path, "/"), ""
		if s = "GET " + u.String(); p.Scheme == probe.H2C {
			s += " over h2c"
		}
	case *probe.TCP:
		s = "connect to " + address(p.Host, p.Port)
	case *probe.GRPC:
		s = strings.TrimSpace("gRPC health check of " + address(p.Host, p.Port) + " " + p.Service)
		if p.UseTLS {
			s += " over TLS"
		}
	case *probe.Exec:
		// The command is shown as written, because variables may hold secrets.
		s = "run " + strings.Join(spec.Exec.Command, " ")
	default:
		s = "cannot be run"
	}
	// The first cut keeps the search for secrets quick, and leaves it enough to see.
	return text.Shorten(text.Clean(redact.Tail(s[:min(len(s), 1<<16)])), 200)
}

// timingSections says what happens when the app starts, fails and is restarted.
func timingSections(c *explain.Container) (sections []section) {
	for _, s := range []section{
		{"Caution", strings.Join(c.Caveats, " ")},
		{"Start", startText(c)}, {"Ready", readyText(c)}, {"Unready", unreadyText(c)}, {"Kill", killText(c)}, {"Restart", restartText(c)}, {"Load", loadText(c)},
	} {
		if s.text != "" {
			sections = append(sections, s)
		}
	}
	return sections
}

func startText(c *explain.Container) string {
	if c.StartBudget == nil {
		return "No probe limits how long the start may take."
	}
	kind := health.Liveness
	if c.Spec.StartupProbe != nil {
		kind = health.Startup
	}
	budget := *c.StartBudget
	s := fmt.Sprintf("The app is guaranteed only %s to start: the %s probe kills it on %s, %s after the container starts.",
		text.Duration(budget.Min), kind, inARow(c.Plan.Checks.Get(kind).FailureThreshold, "failure"), text.Span(budget))
	if kind == health.Startup {
		s += " No other probe runs until it passes, but their initial delays count from container start."
	}
	return s
}

func readyText(c *explain.Container) string {
	readiness := c.Plan.Checks.Readiness
	switch {
	case c.NoEffect[health.Readiness]:
		return ""
	case c.ReadyAfter == nil:
		return "With no readiness probe, the container is ready as soon as it runs."
	}
	s := fmt.Sprintf("Once the app is healthy and the initial delay is over, it is ready %s later", text.Span(*c.ReadyAfter))
	switch {
	case readiness == nil:
		s += ", when the startup probe passes."
	case readiness.SuccessThreshold > 1:
		s += ", on " + inARow(readiness.SuccessThreshold, "success") + "."
	default:
		s += "."
	}
	if c.ReadyAfter.Max >= longWait {
		s += fmt.Sprintf(" So a healthy pod can stay unready for %s.", text.Duration(c.ReadyAfter.Max))
	}
	return s
}

func unreadyText(c *explain.Container) string {
	if c.UnreadyAfter == nil {
		return ""
	}
	readiness := c.Plan.Checks.Readiness
	return fmt.Sprintf("Readiness keeps running after Ready, every %s, until the container stops. If the app starts to fail, traffic stops %s later, on %s. Readiness never kills.",
		text.Duration(readiness.Period), text.Span(*c.UnreadyAfter), inARow(readiness.FailureThreshold, "failure"))
}

func killText(c *explain.Container) string {
	if c.KillAfter == nil {
		return ""
	}
	return fmt.Sprintf("If the app starts to fail, liveness decides to kill it %s later, on %s. Liveness stops once the pod is being deleted.",
		text.Span(*c.KillAfter), inARow(c.Plan.Checks.Liveness.FailureThreshold, "failure"))
}

func restartText(c *explain.Container) string {
	switch {
	case c.KillAfter == nil:
		return ""
	case c.RestartAfter == nil:
		return "The container is not restarted, because its restart policy is Never."
	}
	hook := ""
	if c.Plan.PreStop.Max > 0 {
		hook = ", preStop included"
	}
	return fmt.Sprintf("The new instance starts %s after the app began to fail: soonest if the old one exits on its signal, latest if it uses the whole grace period of %s%s. Repeated restarts add back-off.",
		text.Span(*c.RestartAfter), text.Duration(c.Plan.Grace), hook)
}

func loadText(c *explain.Container) string {
	var parts []string
	for _, kind := range []health.Kind{health.Liveness, health.Readiness} {
		if n, ok := c.AttemptsPerHour[kind]; ok {
			parts = append(parts, fmt.Sprint(strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64), " ", kind))
		}
	}
	if parts == nil {
		return ""
	}
	return "Attempts per hour, for each replica: " + text.List(parts) + "."
}

// longWait is the wait for Ready that deserves a sentence of its own.
const longWait = time.Minute
