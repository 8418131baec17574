package drill

import (
	"cmp"
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// assumedMemory is counted for a container that has no request and no limit.
const assumedMemory = 256 << 20

// Memory returns the bytes that a pod is expected to use.
func Memory(pod *corev1.PodSpec) (total int64) {
	for _, c := range podspec.Containers(pod) {
		total += cmp.Or(c.Resources.Limits.Memory().Value(), c.Resources.Requests.Memory().Value(), assumedMemory)
	}
	return total
}

// A Pool is the memory that the drills' pods share, also those of different workloads.
type Pool struct {
	size, least int64
	free        *semaphore.Weighted
	// admitted counts all pods so far, and running those that have not ended.
	admitted, running atomic.Int64
}

// NewPool returns a pool of that many bytes. It admits at most that many pods at a
// time, or with 0 as many as fit. It always has room for one.
func NewPool(bytes int64, pods int) *Pool {
	p := &Pool{size: max(bytes, 1)}
	if pods > 0 {
		p.least = p.size/int64(pods+1) + 1
	}
	p.free = semaphore.NewWeighted(p.size)
	return p
}

// Admit waits until the pod fits, or with alone until no other pod runs. The caller
// calls release once, when the pod has ended, and learns whether another ran beside it.
func (p *Pool) Admit(ctx context.Context, pod *corev1.PodSpec, alone bool) (release func() (crowded bool), err error) {
	bytes := min(max(Memory(pod), p.least), p.size)
	if alone {
		bytes = p.size
	}
	if err := p.free.Acquire(ctx, bytes); err != nil {
		return nil, err
	}
	number, beside := p.admitted.Add(1), p.running.Add(1)-1
	return func() bool {
		defer p.free.Release(bytes)
		p.running.Add(-1)
		return beside > 0 || p.admitted.Load() > number
	}, nil
}
