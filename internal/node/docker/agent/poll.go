package agent

import (
	"maps"
	"slices"
)

// The agent has one thread, so only one call may block: a ppoll on every socket
// that someone waits for, and on the agent's own standard input. The next
// request therefore ends it, and it is made again whenever the agent is idle.

const pollfdSize = 8

// A waiter waits for a socket to become ready.
type waiter struct {
	fd     int64
	events uint16
	ready  chan uint16 // gets the events that occurred
}

// watch starts a wait, which the caller must end with unwatch.
func (a *Agent) watch(fd int64, events uint16) *waiter {
	w := &waiter{fd, events, make(chan uint16, 1)}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiters[w] = true
	a.pollLocked()
	return w
}

func (a *Agent) unwatch(w *waiter) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.waiters, w)
}

func (a *Agent) pollLocked() {
	polled := slices.Collect(maps.Keys(a.waiters))
	fds := appendPollfd(nil, 0, pollIn)
	for _, w := range polled {
		fds = appendPollfd(fds, w.fd, w.events)
	}
	r := request{name: sysPpoll, args: [6]int64{bufferAddress, int64(1 + len(polled))}, in: fds, outSize: int64(len(fds))}
	a.sendLocked(r).polled = polled
}

func appendPollfd(b []byte, fd int64, events uint16) []byte {
	return le.AppendUint16(le.AppendUint16(le.AppendUint32(b, uint32(fd)), events), 0)
}

// wakeLocked follows every reply.
func (a *Agent) wakeLocked(answered *call) {
	for i, w := range answered.polled {
		if occurred := le.Uint16(answered.out[(i+2)*pollfdSize-2:]); occurred != 0 && a.waiters[w] {
			delete(a.waiters, w)
			w.ready <- occurred
		}
	}
	if len(a.pending) == 0 && len(a.waiters) > 0 {
		a.pollLocked()
	}
}
