// Package kubelet_test runs pods that were recorded on kubelet 1.34.3 with containerd,
// and checks that Sonde does what the kubelet did.
//
// In each file of testdata, the first line describes the pod. Each later line is
// something that the kubelet reported, or that the app (internal/puppet) saw.
package kubelet_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const recordingCount = 66

type recordingKind string

const (
	// verdictKind compares one probe's result, its message and its requests.
	verdictKind recordingKind = "verdict"
	// timelineKind compares the order and timing of starts, probes, hooks and kills.
	timelineKind recordingKind = "timeline"
)

type recording struct {
	name    string
	Kind    recordingKind
	Seconds float64
	Pod     json.RawMessage
	lines   []line
}

// A line is an event of the kubelet if it has a Reason, and else one of the app.
type line struct {
	// At counts seconds from the app's first line.
	At              float64
	Reason, Message string
	request
}

// A request is what the app logs, without the time.
type request struct {
	Event                    string
	Method, URI, Proto, Host string
	Headers                  map[string][]string
	Echo, Service            string
	Agent                    []string
	Bytes                    int
	Reset                    bool
}

// readRecordings reads testdata. edit may change the text of each file first.
func readRecordings(t *testing.T, edit func(string) string) (all []recording) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.jsonl")
	if err != nil || len(paths) != recordingCount {
		t.Fatalf("found %d recordings, want %d: %v", len(paths), recordingCount, err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		first, rest, _ := strings.Cut(edit(string(data)), "\n")
		r := decode[recording](t, first)
		r.name = strings.TrimSuffix(filepath.Base(path), ".jsonl")
		for text := range strings.Lines(rest) {
			r.lines = append(r.lines, decode[line](t, withoutRunDetails(text)))
		}
		all = append(all, r)
	}
	return all
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

var (
	ipAddress = regexp.MustCompile(`\b\d+\.\d+\.\d+\.\d+\b`)
	version   = regexp.MustCompile(`(kube-probe|grpc-go)/[\w.-]+`)
)

// withoutRunDetails removes what differs between any two runs: the pod's address, and versions.
func withoutRunDetails(text string) string {
	return ipAddress.ReplaceAllStringFunc(version.ReplaceAllString(text, "$1"), func(ip string) string {
		if ip == "127.0.0.1" {
			return ip
		}
		return "POD_IP"
	})
}
