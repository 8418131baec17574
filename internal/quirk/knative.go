package quirk

import "time"

// Knative's queue-proxy tries a readiness probe that has no period in this way. The
// values are from pkg/queue/readiness in knative/serving.
const (
	QueueProxyTimeout = 100 * time.Millisecond
	QueueProxyRetry   = 50 * time.Millisecond
	QueueProxyLimit   = 10 * time.Second
)
