package traffic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"

	"github.com/sonde/sonde/internal/text"
)

// An Outcome is how a request ended.
type Outcome uint8

// The outcomes.
const (
	InFlight   Outcome = iota
	Succeeded          // it did what it should
	Rejected           // a 4xx, or a gRPC code that blames the client
	BadAnswer          // a 5xx, a job that failed, or another status than the one expected
	Refused            // no connection could be made
	CutOff             // the connection ended before the answer was complete
	Unanswered         // within AnswerLimit
	// Resent means that an idle connection closed just then, so a client sends the request to another pod.
	Resent
)

func (o Outcome) String() string {
	return [...]string{"in flight", "succeeded", "rejected", "bad answer", "refused", "cut off", "unanswered",
		"sent again"}[o]
}

// A Kind says how much a request that succeeds shows about the app.
type Kind uint8

// The kinds.
const (
	Work       Kind = iota // reaches the app's own code
	Stream                 // stays open
	WebSocket              // a Stream that must end with a close frame
	Job                    // an exec request
	Load                   // came from --load
	AnyAnswer              // is known to be rejected, and shows only that the port answers
	HealthCall             // gRPC's
	Connection             // sends nothing
)

// A Summary is all that a record keeps of its request. It holds no secret.
type Summary struct {
	Label string
	Kind  Kind `json:",omitzero"`
	// PlainPath is set for a GET that a probe could make too.
	PlainPath string `json:",omitzero"`
}

// A Status is an HTTP status, a gRPC code or a job's exit code. The zero value is none.
type Status int

const (
	grpcBase Status = 1000
	exitBase Status = 2000
	// noResult is that of a job that was still waiting at JobLimit.
	noResult Status = 3000
)

func (s Status) number() int { return int(s % grpcBase) }

func (s Status) good() bool {
	return s == grpcBase || s == exitBase || (s > 0 && s < http.StatusBadRequest)
}

func (s Status) serverError() bool {
	ofServer := []codes.Code{codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.Internal, codes.Unavailable,
		codes.DataLoss}
	return s > exitBase || (s >= grpcBase && slices.Contains(ofServer, codes.Code(s.number()))) ||
		(s >= http.StatusInternalServerError && s < grpcBase)
}

// NotYet reports whether the status often comes from an app that waits for its backend.
func (s Status) NotYet() bool {
	return (s >= http.StatusBadGateway && s <= http.StatusGatewayTimeout) || s == grpcBase+Status(codes.Unavailable)
}

func (s Status) String() string {
	switch {
	case s == noResult:
		return "no result in " + text.Seconds(JobLimit)
	case s >= exitBase:
		return fmt.Sprint("exit ", s.number())
	case s >= grpcBase:
		return codes.Code(s.number()).String()
	}
	return strconv.Itoa(int(s))
}

// A Record is one request.
type Record struct {
	// Port is 0 for a job.
	Port    int
	Request Summary
	Began   time.Time
	Elapsed time.Duration
	Outcome Outcome
	// Status is also set for a stream that is still open.
	Status Status `json:",omitzero"`
	// Reused is true if the connection had served an earlier request.
	Reused bool `json:",omitzero"`
	// More counts further requests of --load that ended alike just afterwards, and have no record.
	More int `json:",omitzero"`
	// Output is the last line that a failed job printed.
	Output string `json:",omitzero"`
}

// End returns when the request ended.
func (r Record) End() time.Time { return r.Began.Add(r.Elapsed) }

// Failed reports whether a client would count the request as the server's failure.
func (r Record) Failed() bool { return r.Outcome >= BadAnswer && r.Outcome <= Unanswered }

// Raced reports whether the request may have met the close of an idle connection.
func (r Record) Raced() bool { return r.Reused && r.Outcome == CutOff && r.Elapsed < CloseRace }

// IsStream reports whether the request has no end of its own.
func (r Record) IsStream() bool { return r.Request.Kind == Stream || r.Request.Kind == WebSocket }

// Worked reports whether the request did what it should. For a stream, that is to open.
func (r Record) Worked() bool { return r.Outcome == Succeeded || (r.IsStream() && r.Status.good()) }

// IsWork reports whether the request is one that reaches the app's own code.
func (r Record) IsWork() bool { return r.Request.Kind <= Load }

// Served reports whether the app answered, and not with a server error.
func (r Record) Served() bool { return r.Worked() || r.Outcome == Rejected }

// GotAnswer reports whether the app answered, with any status.
func (r Record) GotAnswer() bool { return r.Served() || r.Outcome == BadAnswer }

// Same reports whether the other record is of the same request.
func (r Record) Same(other Record) bool {
	return r.Port == other.Port && r.Request.Label == other.Request.Label
}

// Like reports whether the other is the same request, and ended in the same way.
func (r Record) Like(other Record) bool {
	return r.Same(other) && r.Outcome == other.Outcome && r.Status == other.Status
}

// Ending gives the status of an answer, or else the outcome.
func (r Record) Ending() string {
	switch {
	case r.IsStream() && r.Outcome == InFlight:
		return "open"
	case r.Request.Kind == WebSocket && r.Outcome == CutOff && r.Worked():
		return "ended with no close frame"
	case r.Request.Kind == Connection && r.Outcome == Succeeded:
		return "accepted"
	case r.Outcome <= BadAnswer && r.Status != 0:
		return r.Status.String()
	}
	return r.Outcome.String()
}

// Records are requests, about in the order in which they began.
type Records []Record

// Where returns the records for which keep is true.
func (rs Records) Where(keep func(Record) bool) (kept Records) {
	for _, r := range rs {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// Any reports whether a record matches.
func (rs Records) Any(matches func(Record) bool) bool { return slices.ContainsFunc(rs, matches) }

// AnyTo reports whether a record of that port matches.
func (rs Records) AnyTo(port int, matches func(Record) bool) bool {
	return rs.Any(func(r Record) bool { return r.Port == port && matches(r) })
}

// Since returns the records that began at or after t.
func (rs Records) Since(t time.Time) Records {
	return rs.Where(func(r Record) bool { return !r.Began.Before(t) })
}

// With returns the records that have that outcome.
func (rs Records) With(outcome Outcome) Records {
	return rs.Where(func(r Record) bool { return r.Outcome == outcome })
}

// To returns the records of one port.
func (rs Records) To(port int) Records {
	return rs.Where(func(r Record) bool { return r.Port == port })
}

// Of returns the records of a request that the user named.
func (rs Records) Of(request Request) Records {
	label := request.String()
	return rs.Where(func(r Record) bool { return r.Request.Label == label })
}

// Count returns the number of requests that the records stand for.
func (rs Records) Count() (n int) {
	for _, r := range rs {
		n += 1 + r.More
	}
	return n
}

// Slowest returns the longest time that an answer took. A stream is no answer.
func (rs Records) Slowest() (slowest time.Duration) {
	for _, r := range rs {
		if r.GotAnswer() && !r.IsStream() {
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

// Endings counts the ways in which the requests ended: "40 × 200, 2 cut off and 9 refused".
func (rs Records) Endings() string {
	counts := map[string]int{}
	for _, r := range rs {
		counts[r.Ending()] += 1 + r.More
	}
	return describe(counts)
}

// A Tally counts requests by their label, and then by their [Record.Ending].
type Tally map[string]map[string]int

// Tally leaves out the requests that have not ended, or were sent to another pod.
func (rs Records) Tally() Tally {
	tally, toPorts := Tally{}, rs.Where(func(r Record) bool { return r.Port != 0 })
	severalPorts := toPorts.Any(func(r Record) bool { return r.Port != toPorts[0].Port })
	for _, r := range rs.Where(func(r Record) bool {
		return r.Outcome != Resent &&
			(r.Outcome != InFlight || r.Worked())
	}) {
		label := r.Request.Label
		if severalPorts && r.Port != 0 {
			label += fmt.Sprint(" on port ", r.Port)
		}
		if tally[label] == nil {
			tally[label] = map[string]int{}
		}
		tally[label][r.Ending()] += 1 + r.More
	}
	return tally
}

// String writes "GET /: 40 × 200; POST /orders: 3 × 201".
func (t Tally) String() string {
	var parts []string
	for _, label := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, label+": "+describe(t[label]))
	}
	return strings.Join(parts, "; ")
}

func describe(counts map[string]int) string {
	var parts []string
	for _, ending := range slices.Sorted(maps.Keys(counts)) { // numbers and gRPC codes come first
		times := " "
		if !unicode.IsLower(rune(ending[0])) || strings.HasPrefix(ending, "exit") {
			times = " × "
		}
		parts = append(parts, fmt.Sprint(counts[ending], times, ending))
	}
	return text.List(parts)
}

// An Idle is a connection that a client opened, and then left unused.
type Idle struct {
	Port int
	// Closed is when the app closed it, or zero.
	From, Closed time.Time
}

// A dialError is a connection that could not be made.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func failure(ctx context.Context, err error) Outcome {
	_, dialing := errors.AsType[dialError](err)
	timeout, isNet := errors.AsType[net.Error](err)
	switch {
	case ctx.Err() != nil, isNet && timeout.Timeout():
		return Unanswered
	case dialing:
		return Refused
	}
	return CutOff
}
