//go:build linux

// Bench measures Sonde and its peers side by side, against nginx on loopback,
// and prints the ratios. It exits 1 if a target is missed.
//
//	go run ./bench [check] [relay] [lint] [releases] [why] [drills] [path] [cpu] [scale] [hanging] [overload]
//
// It needs nginx, curl and Prometheus's blackbox exporter on PATH, and builds the rest.
// The scenario releases needs helm, and drills and path need a Docker engine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

type scenario struct {
	name string
	run  func(*lab) error
}

// The lightest come first: for a while after a heavy load, processes start more slowly.
var scenarios = []scenario{
	{"check", (*lab).wholeProcess},
	{"relay", (*lab).relayMemory},
	{"lint", (*lab).lintSpeed},
	{"releases", (*lab).lintReleases},
	{"why", (*lab).whyAtScale},
	{"drills", (*lab).drillTimes},
	{"path", (*lab).dependencyPath},
	{"cpu", (*lab).cpuPerProbe},
	{"scale", (*lab).scale},
	{"hanging", (*lab).hanging},
	{"overload", (*lab).overload},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	run := measure
	if len(os.Args) > 1 && os.Args[1] == peerMode {
		run = runPeer
	}
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measure(ctx context.Context, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
			return fmt.Errorf("no scenario is named %q; see go doc ./bench", name)
		}
	}
	l, err := openLab(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	for _, s := range scenarios {
		if len(names) == 0 || slices.Contains(names, s.name) {
			if err := s.run(l); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	if l.missed > 0 {
		return errors.New("a target was missed")
	}
	fmt.Println("\nEvery target holds.")
	return nil
}
