package kube

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	maxLogLines = 100
	maxLogBytes = 1 << 20
	// logLimit is short, because the request hangs if the pod's node is down.
	logLimit = 10 * time.Second
)

// A LogLine is one line that a container wrote. It may hold secrets.
type LogLine struct {
	Time time.Time
	Text string
}

// Log returns the last lines of the container's current instance, or of its previous one.
func (c *Client) Log(ctx context.Context, pod *corev1.Pod, container string, previous bool) (lines []LogLine, err error) {
	ctx, cancel := context.WithTimeout(ctx, logLimit)
	defer cancel()
	resp, err := c.open(ctx, request{resource: pods, namespace: pod.Namespace, name: pod.Name, subresource: "log", query: url.Values{
		"container": {container}, "previous": {strconv.FormatBool(previous)}, "timestamps": {"true"},
		"tailLines": {strconv.Itoa(maxLogLines)}, "limitBytes": {strconv.Itoa(maxLogBytes)},
	}})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxLogBytes))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		stamp, rest, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		if at, err := time.Parse(time.RFC3339Nano, stamp); err == nil {
			lines = append(lines, LogLine{at, rest})
		}
	}
	// The kubelet reports a log that it has deleted with status 200, and no timestamp.
	if len(lines) == 0 && len(data) > 0 {
		return nil, fmt.Errorf("the node no longer has the log: %w", ErrNotFound)
	}
	return lines, nil
}
