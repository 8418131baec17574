// Package diagnose finds the cause of a failed or suspicious probe attempt, and says how
// to fix it. It never changes a verdict.
//
// [Case.Symptom] classifies an attempt at no cost, and [Case.Explain] investigates it.
// This package imports nothing from k8s.io, because sondelet uses it too; package
// pods applies it to the events of a pod.
package diagnose

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

// Limit is the longest that [Case.Explain] takes, with no Latency.
const Limit = maxRequests * requestLimit

// A Place is where the probed app runs.
type Place uint8

// The places.
const (
	Elsewhere Place = iota // not started by Sonde
	OnHost                 // as a process of this machine
	InImage                // in its container
)

// A Case is one attempt, and what is known about the app.
type Case struct {
	// Prober made the attempt. Extra requests use its address and its dialer.
	Prober  probe.Prober
	Result  probe.Result
	Timeout time.Duration
	// Kind is set for a probe from a manifest, and fixes then name manifest fields. It
	// is 0 for a target of the check command, and fixes then name flags and URL schemes.
	Kind  health.Kind
	Place Place
	// Listeners returns the TCP addresses that the app's pod listens on, or for
	// Elsewhere those of the machine at addr. It may be nil.
	Listeners func(ctx context.Context, addr netip.Addr) ([]netip.AddrPort, error)
	// Forbidden reports whether the app is known to lack the right to bind a
	// port. It may be nil.
	Forbidden func(port int) bool
	// WasOpen is true if the port has accepted a connection since the app started.
	WasOpen bool
	// Strays names the processes that an exec probe left running.
	Strays []string
	// Latency is what the route to the app adds to each extra request. It lengthens
	// their time limits.
	Latency time.Duration

	passive bool
}

// A Finding is a cause and its fix. The zero value means that nothing is known
// beyond the kubelet's own message.
type Finding struct {
	// Cause is a few words that can follow "killed by its liveness probe; ".
	Cause string
	// Hint is the cause in full, and the fix.
	Hint string
	// Provisional is true if the app may only be starting, so that a later
	// investigation may find another cause.
	Provisional bool
	// Class says whether waiting can help.
	Class Class
	// Mismatch is true if the port speaks another protocol than the probe.
	Mismatch bool
}

// A Class says whether the cause of a [Finding] can go away by itself.
type Class uint8

// The classes.
const (
	// Unknown means that the cause may or may not go away.
	Unknown Class = iota
	// Permanent means that waiting cannot cure the cause: a wrong protocol, a
	// redirect, a rejected Host header, a missing program, an unknown port name.
	Permanent
	// PermanentOnceStarted means that an app that is still starting may look the
	// same, but one that has started will not recover: a 404, a loopback bind,
	// another port.
	PermanentOnceStarted
)

// as sets the class of a finding, unless nothing was found.
func (f Finding) as(class Class) Finding {
	if f.Hint != "" {
		f.Class = class
	}
	return f
}

// Explain investigates the attempt. [Symptom.Cost] says what that takes.
func (c Case) Explain(ctx context.Context) Finding {
	symptom := c.Symptom()
	if symptom.Cost() != Free {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Limit+maxRequests*c.Latency)
		defer cancel()
	}
	switch symptom.kind {
	case localError:
		return c.localError()
	case unresolved:
		return c.unresolved()
	case refused:
		return c.refused(ctx)
	case tooSlow:
		return c.tooSlow()
	case wrongProtocol:
		return c.wrongProtocol(ctx)
	case badTLS:
		return c.badTLS(tlsFaultOf(c.Result.Err))
	case rejected:
		return c.rejected(ctx)
	case misreadPath:
		return c.misreadPath().as(PermanentOnceStarted)
	case redirected:
		return c.redirected().as(Permanent)
	case brokenBody:
		return c.brokenBody()
	case cutBody:
		return c.cutBody()
	case unknownService:
		return c.unknownService(ctx).as(PermanentOnceStarted)
	case failedCall:
		return c.failedCall().as(Permanent)
	case notRun:
		return c.notRun().as(Permanent)
	case unexpanded:
		return c.unexpanded().as(Permanent)
	case strays:
		return c.strays()
	case heldOutput:
		return c.heldOutput()
	case refusedOnIPv6:
		return c.refusedOnIPv6(ctx, symptom.detail)
	case none:
	}
	return Finding{}
}

// ExplainPassively is Explain from the result alone. It sends no request, and does
// not read the listening ports.
func (c Case) ExplainPassively() Finding {
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // a gRPC request would otherwise wait for its connection
	c.passive, c.Listeners = true, nil
	return c.Explain(ctx)
}

// asMismatch marks a finding that the port speaks another protocol than the probe.
func (f Finding) asMismatch() Finding {
	f.Class, f.Mismatch = Permanent, true
	return f
}

func found(cause, format string, args ...any) Finding {
	return Finding{Cause: cause, Hint: fmt.Sprintf(format, args...)}
}

// wording picks the wording that fits the user's command.
func (c Case) wording(manifest, check string) string {
	if c.Kind == 0 {
		return check
	}
	return manifest
}

func (c Case) localError() Finding {
	return found("Sonde itself could not make the attempt",
		"the trouble is on Sonde's side, and says nothing about the app; if files or ports ran out, raise ulimit -n or probe fewer targets at once")
}
