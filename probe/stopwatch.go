package probe

import (
	"sync"
	"time"
)

type phase uint8

const (
	connecting phase = iota
	handshaking
	awaiting
	reading
	phaseCount
)

// A stopwatch measures the time that an attempt spends in each phase. It has a lock
// because transports report progress from their own goroutines.
type stopwatch struct {
	mu      sync.Mutex
	began   time.Time
	charged time.Duration
	current phase
	spent   [phaseCount]time.Duration
}

func (s *stopwatch) enter(next phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chargeLocked()
	s.current = next
}

func (s *stopwatch) chargeLocked() {
	elapsed := time.Since(s.began)
	s.spent[s.current] += elapsed - s.charged
	s.charged = elapsed
}

// stamp returns r with the times filled in.
func (s *stopwatch) stamp(r Result) Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chargeLocked()
	r.Elapsed = s.charged
	r.Phases = Phases{Connect: s.spent[connecting], TLS: s.spent[handshaking], FirstByte: s.spent[awaiting], Body: s.spent[reading]}
	return r
}
