// Package once does a piece of work one time for each key.
package once

import "sync"

// A Map holds results by their keys. It is safe for concurrent use, and its zero value is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]func() (V, error)
}

// Get returns what the first caller's work returned for the key. It waits for that work.
func (m *Map[K, V]) Get(key K, work func() (V, error)) (V, error) {
	m.mu.Lock()
	if m.results == nil {
		m.results = map[K]func() (V, error){}
	}
	if m.results[key] == nil {
		m.results[key] = sync.OnceValues(work)
	}
	result := m.results[key]
	m.mu.Unlock()
	return result()
}
