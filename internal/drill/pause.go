//go:build unix

package drill

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	pauseTick = 200 * time.Millisecond
	// leastPause is as long as the shortest timeout of a probe.
	leastPause = time.Second
	maxRepeats = 3
)

// A pauseWatch notices that Sonde stood still, as after Ctrl-Z or while a laptop
// sleeps. What was measured across such a pause says nothing about the app.
type pauseWatch struct {
	stop func()

	mu   sync.Mutex
	last time.Time
	// unpaused ends at the next pause.
	unpaused context.Context
	notify   context.CancelFunc
}

func watchPauses() *pauseWatch {
	// The wall clock, since the monotonic one stops while a laptop sleeps.
	w := &pauseWatch{last: time.Now().Round(0)}
	w.unpaused, w.notify = context.WithCancel(context.Background())
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for wait.For(ctx, pauseTick) {
			w.check()
		}
	})
	w.stop = func() {
		cancel()
		wg.Wait()
	}
	return w
}

// check returns a context that ends at the next pause.
func (w *pauseWatch) check() context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now().Round(0)
	if now.Sub(w.last) >= pauseTick+leastPause {
		w.notify()
		w.unpaused, w.notify = context.WithCancel(context.Background())
	}
	w.last = now
	return w.unpaused
}

// measure makes a measurement, and makes it again if Sonde stood still meanwhile.
// take must not write results. If measure returns no error, the value is whole.
func measure[T any](ctx context.Context, s *session, drill Name, take func(context.Context) (T, error)) (value T, err error) {
	for range maxRepeats + 1 {
		unpaused := s.pauses.check()
		taking, cancel := context.WithCancel(ctx)
		unwatch := context.AfterFunc(unpaused, cancel)
		value, err = take(taking)
		unwatch()
		cancel()
		if s.pauses.check(); ctx.Err() != nil {
			return value, ctx.Err()
		} else if unpaused.Err() == nil {
			return value, err
		}
		s.dropSpare()
		s.tell(Progress{Drill: drill, Step: "measuring again, because Sonde was paused"})
	}
	return value, text.Hint(errors.New("each try at the "+string(drill)+" drill was spoilt, because Sonde stood still for a second or more"),
		"the machine is overloaded, or Sonde was stopped: run it again, with --jobs 1 or on a quieter machine")
}
