//go:build linux

package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/puppet"
)

func (l *lab) cpuPerProbe() error {
	const targets, rounds, window = 2500, 3, 6 * time.Second
	heading("CPU per HTTP probe, %d targets at one a second (median of %d rounds, in turn)", targets, rounds)
	costs := map[string][]time.Duration{}
	kinds := []string{"sonde", "stock", "bare"}
	for range rounds {
		for _, kind := range kinds {
			m, err := l.run(kind, targets, window)
			if err != nil {
				return err
			}
			costs[kind] = append(costs[kind], m.perProbe)
		}
	}
	ours := median(costs["sonde"])
	ratio := func(to time.Duration) float64 { return float64(ours) / float64(to) }
	row("sonde run --attach", "%4d µs", ours.Microseconds())
	row("stock net/http", "%4d µs; ours is %.2f of it", median(costs["stock"]).Microseconds(), ratio(median(costs["stock"])))
	row("bare system calls", "%4d µs; ours is %.2f of it", median(costs["bare"]).Microseconds(), ratio(median(costs["bare"])))

	// The exporter cannot keep that rate on a small machine, so both get a lower one.
	const fewer = 400
	theirs, err := l.exporter(fewer, window)
	if err != nil {
		return err
	}
	mine, err := l.run("sonde", fewer, window)
	if err != nil {
		return err
	}
	row("blackbox_exporter", "%4d µs at %d a second, where ours is %d µs: %.2f of it",
		theirs.perProbe.Microseconds(), fewer, mine.perProbe.Microseconds(), float64(mine.perProbe)/float64(theirs.perProbe))
	l.target(ratio(median(costs["stock"])) <= 0.7, "at most 0.7 of stock net/http")
	return nil
}

// exporter measures blackbox_exporter alone, and not what scrapes it.
func (l *lab) exporter(targets int, window time.Duration) (load, error) {
	program, err := exec.LookPath("prometheus-blackbox-exporter")
	if err != nil {
		program = "blackbox_exporter"
	}
	port, err := puppet.FreePort()
	if err != nil {
		return load{}, err
	}
	if err := os.WriteFile(l.path("blackbox.yaml"), []byte("modules: {http: {prober: http, timeout: 1s, http: {preferred_ip_protocol: ip4}}}"), 0o600); err != nil {
		return load{}, err
	}
	exporter, err := l.serve(port, nil, program, "--config.file", l.path("blackbox.yaml"), "--web.listen-address", local+":"+strconv.Itoa(port))
	if err != nil {
		return load{}, err
	}
	defer exporter.stop()
	scraper, err := l.peer("exporter", targets, l.port, port)
	if err != nil {
		return load{}, err
	}
	return l.watch(scraper, exporter, window)
}

// beside measures Sonde for a window, and stock net/http for 20 s.
func (l *lab) beside(targets int, window time.Duration) (load, error) {
	ours, err := l.run("sonde", targets, window)
	if err != nil {
		return ours, err
	}
	row("sonde run --attach", "%v", ours)
	// What overloads a prober can leave nginx too busy to count.
	if theirs, err := l.run("stock", targets, 20*time.Second); err != nil {
		row("stock net/http", "could not be measured: %.200v", err)
	} else {
		row("stock net/http", "%v", theirs)
	}
	return ours, l.ctx.Err()
}

func (l *lab) scale() error {
	const targets = 5000
	heading("%d targets at one a second, for a minute", targets)
	ours, err := l.beside(targets, time.Minute)
	if err != nil {
		return err
	}
	l.target(ours.failed == 0 && ours.rate > 0.99*targets, "every attempt is made, and none fails")
	l.target(ours.late <= 20*time.Millisecond, "99%% of attempts within 20 ms of their time")
	l.target(ours.peak < 200, "under 200 MiB")
	return nil
}

func (l *lab) overload() error {
	// Double the load until Sonde falls behind, to learn what this machine can do.
	capacity := 0.0
	for targets := 16000; capacity == 0; targets *= 2 {
		m, err := l.run("sonde", targets, 4*time.Second)
		if err != nil {
			return err
		}
		if m.rate < 0.95*float64(targets) {
			capacity = m.rate
		}
	}
	targets := int(4 * capacity)
	heading("Overload: %d targets at one a second, where the machine does %.0f", targets, capacity)
	// Collections come many seconds apart here, and the heap takes a minute to reach its size.
	ours, err := l.beside(targets, 3*time.Minute)
	if err != nil {
		return err
	}
	l.target(ours.late > time.Second && strings.Contains(ours.output, "Sonde is behind"), "attempts run late, and Sonde says so")
	l.target(ours.failed == 0, "no healthy target fails")
	l.target(ours.peak <= 1.1*ours.halfway, "memory stays bounded: %.0f MiB halfway, %.0f MiB at the end", ours.halfway, ours.peak)
	return nil
}

func (l *lab) hanging() error {
	const healthy, hung = 1000, 2000
	heading("%d healthy targets beside %d that hang", healthy, hung)
	// Nothing accepts here, so connections wait in the backlog, or for a place in it.
	silent, err := net.Listen("tcp", local+":0")
	if err != nil {
		return err
	}
	defer silent.Close()
	prober, err := l.sonde(group{healthy, l.port}, group{hung, int(netip.MustParseAddrPort(silent.Addr().String()).Port())})
	if err != nil {
		return err
	}
	m, err := l.watch(prober, prober, 15*time.Second)
	if err != nil {
		return err
	}
	row("sonde run --attach", "%.0f probes a second reached the healthy targets", m.rate)
	l.target(m.rate > 0.99*healthy && strings.Contains(m.output, fmt.Sprintf("\n%d of %d pods", healthy, healthy+hung)), "they are all probed on time, and stay ready")
	return nil
}
