//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A group is some targets on one port.
type group struct{ targets, port int }

// sonde starts sonde run --attach on pods that are probed once a second.
func (l *lab) sonde(groups ...group) (*child, error) {
	var pods bytes.Buffer
	for _, g := range groups {
		for i := range g.targets {
			fmt.Fprintf(&pods, "---\napiVersion: v1\nkind: Pod\nmetadata: {name: p%d-%d}\nspec:\n  containers:\n  - name: app\n    image: app\n"+
				"    livenessProbe: {httpGet: {port: %[1]d}, periodSeconds: 1}\n", g.port, i)
		}
	}
	if err := os.WriteFile(l.path("pods.yaml"), pods.Bytes(), 0o600); err != nil {
		return nil, err
	}
	return l.start(nil, l.path("sonde"), "run", "--attach", local, l.path("pods.yaml"))
}

func (l *lab) peer(kind string, numbers ...int) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	argv := []string{self, peerMode, kind}
	for _, n := range numbers {
		argv = append(argv, strconv.Itoa(n))
	}
	return l.start(nil, argv...)
}

// A load is what was seen of a prober.
type load struct {
	// These cover the window, and are counted from outside.
	rate     float64 // requests a second
	perProbe time.Duration
	// peak is of the whole run, and halfway of the run until the window was half over, in MiB.
	peak, halfway float64
	// These cover the whole run, and are the prober's own word.
	attempts, failed int
	late             time.Duration // the 99th percentile
	output           string
}

func (m load) String() string {
	return fmt.Sprintf("%5.0f a second, %4.1f%% of %d failed, 99%% within %v, %.0f MiB",
		m.rate, 100*float64(m.failed)/float64(m.attempts), m.attempts, m.late, m.peak)
}

var closingLine = regexp.MustCompile(`(\d+) attempts: (\d+) failed, (\d+) errored; 99% started within ([\d.]+ m?s)`)

// watch lets the prober settle, measures worker over the window, and stops the prober.
func (l *lab) watch(prober, worker *child, window time.Duration) (load, error) {
	m, err := l.sample(worker, window)
	m.output = prober.stop()
	if err != nil {
		return m, fmt.Errorf("%w\n%s", err, m.output)
	}
	said := closingLine.FindStringSubmatch(m.output)
	if said == nil {
		return m, fmt.Errorf("no closing line in:\n%s", m.output)
	}
	count := func(i int) int { n, _ := strconv.Atoi(said[i]); return n } // the pattern admits only digits
	m.attempts, m.failed = count(1), count(2)+count(3)
	m.late, err = time.ParseDuration(strings.ReplaceAll(said[4], " ", ""))
	return m, err
}

func (l *lab) sample(worker *child, window time.Duration) (m load, err error) {
	if err := l.awaitTraffic(); err != nil {
		return m, err
	}
	before, err := l.requests()
	if err != nil {
		return m, err
	}
	began, cpu := time.Now(), worker.cpu()
	if err := l.sleep(window / 2); err != nil {
		return m, err
	}
	m.halfway = worker.peak()
	if err := l.sleep(window / 2); err != nil {
		return m, err
	}
	cpu, m.peak = worker.cpu()-cpu, worker.peak()
	elapsed := time.Since(began)
	after, err := l.requests()
	m.rate, m.perProbe = float64(after-before)/elapsed.Seconds(), cpu/time.Duration(max(after-before, 1))
	return m, err
}

// awaitTraffic returns two periods after the probes have begun.
func (l *lab) awaitTraffic() error {
	first, err := l.requests()
	for asked, now := 0, first; err == nil && now-first <= asked; asked++ {
		if asked > 600 {
			return errors.New("no probe came within a minute")
		}
		if err = l.sleep(100 * time.Millisecond); err == nil {
			now, err = l.requests() // which counts as one itself
		}
	}
	if err != nil {
		return err
	}
	return l.sleep(2 * time.Second)
}

// run measures Sonde, or a peer of that kind, on so many healthy targets.
func (l *lab) run(kind string, targets int, window time.Duration) (load, error) {
	start := func() (*child, error) { return l.peer(kind, targets, l.port) }
	if kind == "sonde" {
		start = func() (*child, error) { return l.sonde(group{targets, l.port}) }
	}
	prober, err := start()
	if err != nil {
		return load{}, err
	}
	return l.watch(prober, prober, window)
}
