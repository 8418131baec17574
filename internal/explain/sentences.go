package explain

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// A Section is a few sentences under a heading.
type Section struct{ Heading, Text string }

// Probes describes each probe with its defaults filled in.
func (c *Container) Probes() (sections []Section) {
	for _, kind := range kinds {
		check := c.plan.Checks.Get(kind)
		if check == nil {
			continue
		}
		settings := fmt.Sprintf("every %s, timeout %s", text.Duration(check.Period), text.Duration(check.Timeout))
		if check.InitialDelay > 0 {
			settings += fmt.Sprintf(", not before %s from container start", text.Duration(check.InitialDelay))
		}
		sections = append(sections, Section{kind.String(), action(manifest.ProbeOf(c.Spec, kind), check.Prober) + "\n" + settings})
	}
	return sections
}

func action(spec *corev1.Probe, prober probe.Prober) string {
	address := func(host string, port int) string {
		if host == "" {
			host = "POD"
		}
		return net.JoinHostPort(host, strconv.Itoa(port))
	}
	var s string
	switch p := prober.(type) {
	case *probe.HTTP:
		u := p.URL()
		u.Host, u.User, u.Fragment = address(p.Host, p.Port), nil, ""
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
		// As written: the values of variables are not for a report.
		s = "run " + strings.Join(spec.Exec.Command, " ")
	default:
		s = "cannot be run"
	}
	return text.Shorten(text.Clean(redact.Tail(s)), 200)
}

// Story tells what happens as the app starts, turns bad and recovers.
func (c *Container) Story() (sections []Section) {
	for _, s := range []Section{
		{"Caution", strings.Join(c.Caveats, " ")},
		{"Start", c.start()}, {"Ready", c.ready()}, {"Unready", c.unready()}, {"Kill", c.kill()}, {"Restart", c.restart()}, {"Load", c.load()},
	} {
		if s.Text != "" {
			sections = append(sections, s)
		}
	}
	return sections
}

func (c *Container) start() string {
	if c.StartBudget == nil {
		return "No probe limits how long the start may take."
	}
	kind := health.Liveness
	if c.Spec.StartupProbe != nil {
		kind = health.Startup
	}
	budget := *c.StartBudget
	s := fmt.Sprintf("The app is guaranteed %s to start, not %s: the %s probe kills it on %s, which comes between those times.",
		text.Duration(budget.Min), text.Seconds(budget.Max), kind, inARow(c.plan.Checks.Get(kind).FailureThreshold, "failure"))
	if kind == health.Startup {
		s += " Until it passes no other probe runs, though their delays do."
	}
	return s
}

func (c *Container) ready() string {
	readiness := c.plan.Checks.Readiness
	switch {
	case c.void[health.Readiness]:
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

func (c *Container) unready() string {
	if c.UnreadyAfter == nil {
		return ""
	}
	readiness := c.plan.Checks.Readiness
	return fmt.Sprintf("Readiness keeps running after Ready, every %s, until the container stops. If the app turns bad, traffic stops %s later, on %s. Readiness never kills.",
		text.Duration(readiness.Period), text.Span(*c.UnreadyAfter), inARow(readiness.FailureThreshold, "failure"))
}

func (c *Container) kill() string {
	if c.KillAfter == nil {
		return ""
	}
	return fmt.Sprintf("If the app turns bad, liveness decides to kill it %s later, on %s. Liveness stops once the pod is being deleted.",
		text.Span(*c.KillAfter), inARow(c.plan.Checks.Liveness.FailureThreshold, "failure"))
}

func (c *Container) restart() string {
	switch {
	case c.KillAfter == nil:
		return ""
	case c.RestartAfter == nil:
		return "There is none: the restart policy is Never."
	}
	hook := ""
	if c.plan.PreStop.Max > 0 {
		hook = ", preStop included"
	}
	return fmt.Sprintf("The new instance starts %s after the app turned bad: soonest if it exits when signalled, latest if it uses the whole grace period of %s%s. Repeated restarts add back-off.",
		text.Span(*c.RestartAfter), text.Duration(c.plan.Grace), hook)
}

func (c *Container) load() string {
	var parts []string
	for _, kind := range []health.Kind{health.Liveness, health.Readiness} {
		if n, ok := c.AttemptsPerHour[kind]; ok {
			parts = append(parts, fmt.Sprint(strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64), " ", kind))
		}
	}
	if parts == nil {
		return ""
	}
	return "Attempts an hour, for each replica: " + text.List(parts) + "."
}

// longWait is the wait for Ready that deserves a sentence of its own.
const longWait = time.Minute
