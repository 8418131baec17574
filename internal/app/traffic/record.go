package traffic

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/text"
)

// An Outcome is how a request ended.
type Outcome uint8

// The outcomes.
const (
	InFlight    Outcome = iota
	Answered            // with anything but a server error
	Refused             // no connection could be made
	CutOff              // the connection ended before the answer was complete
	Unanswered          // within AnswerLimit
	ServerError         // a 5xx, or gRPC's Unavailable
)

func (o Outcome) String() string {
	return [...]string{"in flight", "answered", "refused", "cut off", "unanswered", "answered with a 5xx"}[o]
}

// A Record is one request.
type Record struct {
	Port int
	// Request is the zero value for a gRPC health call or a bare connection.
	Request Request
	Began   time.Time
	Elapsed time.Duration
	Outcome Outcome
	// Status is the HTTP status, or 0.
	Status int
}

// End returns when the request ended.
func (r Record) End() time.Time { return r.Began.Add(r.Elapsed) }

// Failed reports whether the request has ended, and not with a good answer.
func (r Record) Failed() bool { return r.Outcome != Answered && r.Outcome != InFlight }

// GotAnswer reports whether the app answered, with any status.
func (r Record) GotAnswer() bool { return r.Outcome == Answered || r.Outcome == ServerError }

// Like reports whether the other is the same request, and ended in the same way.
func (r Record) Like(other Record) bool {
	return r.Port == other.Port && r.Request == other.Request && r.Outcome == other.Outcome && r.Status == other.Status
}

// Records are requests, in the order in which they began.
type Records []Record

// Where returns the records for which keep is true.
func (rs Records) Where(keep func(Record) bool) Records {
	var kept Records
	for _, r := range rs {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// Since returns the records that began at or after t.
func (rs Records) Since(t time.Time) Records {
	i, _ := slices.BinarySearchFunc(rs, t, func(r Record, t time.Time) int { return r.Began.Compare(t) })
	return rs[i:]
}

// With returns the records that have that outcome.
func (rs Records) With(outcome Outcome) Records {
	return rs.Where(func(r Record) bool { return r.Outcome == outcome })
}

// To returns the records of one port.
func (rs Records) To(port int) Records {
	return rs.Where(func(r Record) bool { return r.Port == port })
}

// Slowest returns the longest time that an answer took.
func (rs Records) Slowest() (slowest time.Duration) {
	for _, r := range rs {
		if r.GotAnswer() {
			slowest = max(slowest, r.Elapsed)
		}
	}
	return slowest
}

// FirstEnd returns when the first of the requests ended. There must be one.
func (rs Records) FirstEnd() time.Time {
	return slices.MinFunc(rs, func(a, b Record) int { return a.End().Compare(b.End()) }).End()
}

// LastEnd returns when the last of the requests ended, or the zero time.
func (rs Records) LastEnd() (last time.Time) {
	for _, r := range rs {
		if r.End().After(last) {
			last = r.End()
		}
	}
	return last
}

// Failures counts the ways in which requests failed: "9 refused and 2 cut off".
func (rs Records) Failures() string {
	var parts []string
	for _, outcome := range []Outcome{Refused, CutOff, Unanswered, ServerError} {
		if n := len(rs.With(outcome)); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", outcome))
		}
	}
	return text.List(parts)
}

// A dialError is a connection that could not be made.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func outcomeOf(ctx context.Context, err error) Outcome {
	_, dialing := errors.AsType[dialError](err)
	timeout, isNet := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return Answered
	case ctx.Err() != nil, isNet && timeout.Timeout():
		return Unanswered
	case dialing:
		return Refused
	}
	return CutOff
}
