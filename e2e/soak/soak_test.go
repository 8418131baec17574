//go:build e2e

// Package soak runs many faulty pods for a long time, and watches Sonde for
// growth. It is a package of its own, because it counts the whole process.
//
//	go test -tags e2e -v -timeout 15m ./e2e/soak -pods 200 -for 10m
package soak

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.uber.org/goleak"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/run"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/puppet"
)

var (
	pods   = flag.Int("pods", 32, "pods at a time")
	length = flag.Duration("for", 30*time.Second, "how long to run")
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"puppet": puppet.Main}) }

// faults are containers, with PORT for a port of their own.
var faults = []string{
	`command: [sh, -c, 'sleep 600 & sleep 2; exit 1']`,
	`command: [puppet, serve, -http, "PORT"], livenessProbe: {httpGet: {port: PORT, path: "/seq/200,200,200,500"}, periodSeconds: 1}`,
	`command: [puppet, serve, -http, "PORT", -ignore-term], livenessProbe: {httpGet: {port: PORT, path: /sleep/1h}, periodSeconds: 1}`,
	`command: [puppet, serve, -http, "PORT"], livenessProbe: {httpGet: {port: PORT, path: /stall}, periodSeconds: 1}, readinessProbe: {httpGet: {port: PORT, path: /short}, periodSeconds: 1}`,
	`command: [puppet, serve, -https, "PORT"], readinessProbe: {httpGet: {port: PORT, scheme: HTTPS, path: /endless}, periodSeconds: 1}, livenessProbe: {httpGet: {port: PORT}, periodSeconds: 9}`,
	`command: [puppet, serve, -grpc, "PORT"], readinessProbe: {grpc: {port: PORT, service: slow}, periodSeconds: 1}`,
	`command: [sh, -c, 'while :; do seq 5000; head -c 200000 /dev/zero; sleep 1; done']`,
	`command: [sleep, "3600"], readinessProbe: {exec: {command: [sh, -c, 'sleep 600 & sleep 600']}, periodSeconds: 5}`,
}

// An eventCounts counts the events that prove that the faults happened.
type eventCounts struct{ started, failed, errored atomic.Int64 }

func (t *eventCounts) Write(p []byte) (int, error) {
	t.started.Add(int64(bytes.Count(p, []byte("Started container"))))
	t.failed.Add(int64(bytes.Count(p, []byte("probe failed"))))
	t.errored.Add(int64(bytes.Count(p, []byte("probe errored"))))
	return len(p), nil
}

// A headWriter keeps the first bytes that are written to it.
type headWriter []byte

func (o *headWriter) Write(p []byte) (int, error) {
	*o = append(*o, p[:min(len(p), 500-len(*o))]...)
	return len(p), nil
}

// runPod is sonde run --local, in this process.
func runPod(t *testing.T, container string, life time.Duration, format string, out io.Writer) {
	manifest := `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {terminationGracePeriodSeconds: 2, containers: [{name: app, ` + container + `}]}}`
	var complaint headWriter
	streams := &cli.Streams{In: strings.NewReader(manifest), Out: out, Err: &complaint}
	if code := cli.Execute(context.Background(), run.New(streams), streams, []string{"--local", "-o", format, "--for", life.String(), "-"}); code > 1 {
		t.Errorf("exit %d for %s: %s", code, container, complaint)
	}
}

type sample struct{ goroutines, descriptors, zombies, children, heapKiB int }

func take(t *testing.T) sample {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	fds, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	all, err := proc.All()
	if err != nil {
		t.Fatal(err)
	}
	s := sample{goroutines: runtime.NumGoroutine(), descriptors: len(fds), heapKiB: int((memory.HeapAlloc + memory.StackInuse) >> 10)}
	ours := map[int]bool{os.Getpid(): true}
	for _, p := range proc.Descendants(all, os.Getpid(), 0) {
		ours[p.PID] = true
		s.children++
	}
	for _, p := range all {
		if p.Zombie && ours[p.Parent] {
			s.zombies++
		}
	}
	return s
}

func TestSoak(t *testing.T) {
	runPod(t, `command: ["true"]`, time.Millisecond, "text", io.Discard) // starts the poller and the signal loop, which never end
	before, idle := take(t), goleak.IgnoreCurrent()
	end := time.Now().Add(*length)
	var seen eventCounts
	var wg sync.WaitGroup
	for i := range *pods {
		port, err := puppet.FreePort()
		if err != nil {
			t.Fatal(err)
		}
		container := strings.ReplaceAll(faults[i%len(faults)], "PORT", fmt.Sprint(port))
		round := i / len(faults)
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			time.Sleep(*length / 10 * time.Duration(i) / time.Duration(*pods))
			// Half of the pods run the whole time. Back-off makes those restart rarely, so the others are recreated.
			for left := time.Until(end); left > time.Second; left = time.Until(end) {
				if round%2 == 1 {
					left = min(left, time.Duration(10+random.IntN(20))*time.Second)
				}
				runPod(t, container, left, [...]string{"text", "json"}[round/2%2], &seen)
			}
		})
	}
	var samples []sample
	for time.Until(end) > 2*time.Second {
		time.Sleep(max(*length/200, time.Second/2))
		samples = append(samples, take(t))
	}
	wg.Wait()

	t.Logf("%d starts, and at least %d failures and %d errors", seen.started.Load(), seen.failed.Load(), seen.errored.Load())
	if seen.started.Load() <= int64(*pods) || seen.failed.Load() == 0 || seen.errored.Load() == 0 {
		t.Error("the faults did not happen")
	}
	quarter := len(samples) / 4
	for name, of := range map[string]func(sample) int{
		"goroutines":  func(s sample) int { return s.goroutines },
		"descriptors": func(s sample) int { return s.descriptors },
		"zombies":     func(s sample) int { return s.zombies },
		"KiB":         func(s sample) int { return s.heapKiB },
	} {
		early, late := median(samples[quarter:2*quarter], of), median(samples[3*quarter:], of)
		t.Logf("%-11s second quarter %6d, last quarter %6d", name, early, late)
		if late > early+early/4+2 {
			t.Errorf("%s grew from %d to %d", name, early, late)
		}
	}

	goleak.VerifyNone(t, idle)
	after := take(t)
	t.Logf("before %+v, after %+v", before, after)
	if after.descriptors > before.descriptors || after.children > 0 || after.zombies > 0 {
		t.Error("something is left")
	}
}

func median(samples []sample, of func(sample) int) int {
	values := make([]int, len(samples))
	for i, s := range samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
