// Package wait is time.Sleep that a context can cut short.
package wait

import (
	"context"
	"time"
)

// For waits for d, and reports false if ctx has ended.
func For(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
