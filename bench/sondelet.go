//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

const grpcHealthProbe = "github.com/grpc-ecosystem/grpc-health-probe@v0.4.63"

func (l *lab) buildSondelet() error { return l.release("-tags", "grpcnotrace", module+"/cmd/sondelet") }

func (l *lab) wholeProcess() error {
	const runs = 300
	heading("One check, whole process (median of %d runs, in turn)", runs)
	if err := errors.Join(l.buildSondelet(), l.release(grpcHealthProbe)); err != nil {
		return err
	}
	port, err := puppet.FreePort()
	if err != nil {
		return err
	}
	server, err := l.serve(port, nil, l.path("puppet"), "serve", "-bind", local, "-grpc", strconv.Itoa(port))
	if err != nil {
		return err
	}
	defer server.stop()

	address := local + ":" + strconv.Itoa(port)
	commands := [][]string{
		{l.path("sondelet"), "check", l.url()},
		{"curl", "-q", "--fail", "--silent", "--noproxy", "*", "--max-time", "1", l.url()},
		{l.path("sondelet"), "check", "grpc://" + address},
		{l.path("grpc-health-probe"), "-addr", address},
	}
	times := make([][]time.Duration, len(commands))
	for range runs {
		for i, argv := range commands {
			cmd := exec.CommandContext(l.ctx, argv[0], argv[1:]...)
			began := time.Now()
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("%s: %w", cmd, err)
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	compare := func(first int, what, peer string, limit float64) {
		ours, theirs := median(times[first]).Seconds()*1000, median(times[first+1]).Seconds()*1000
		row("sondelet check, "+what, "%.1f ms; %s %.1f ms; ours is %.2f of it", ours, peer, theirs, ours/theirs)
		l.target(ours/theirs <= limit, "at most %v of %s", limit, peer)
	}
	compare(0, "HTTP", "curl", 0.5)
	compare(2, "gRPC", "grpc-health-probe", 0.8)

	ours, err := os.Stat(l.path("sondelet"))
	theirs, theirErr := os.Stat(l.path("grpc-health-probe"))
	if err := errors.Join(err, theirErr); err != nil {
		return err
	}
	row("size", "%.1f MB; grpc-health-probe %.1f MB", float64(ours.Size())/1e6, float64(theirs.Size())/1e6)
	l.target(ours.Size() < theirs.Size(), "smaller than grpc-health-probe")
	return nil
}

func (l *lab) relayMemory() error {
	const rate, window = 100, 30 * time.Second
	heading("sondelet relay, most memory resident")
	if err := l.buildSondelet(); err != nil {
		return err
	}
	port, err := puppet.FreePort()
	if err != nil {
		return err
	}
	const route = "/app-health/app/livez"
	env := []string{"INSTANCE_IP=" + local, fmt.Sprintf(`SONDE_PROBERS={%q:{"httpGet":{"path":"/","port":%d},"timeoutSeconds":1}}`, route, l.port)}
	relay, err := l.serve(port, env, l.path("sondelet"), "relay", "--listen", local+":"+strconv.Itoa(port))
	if err != nil {
		return err
	}
	defer relay.stop()
	if err := l.sleep(2 * time.Second); err != nil {
		return err
	}
	row("idle", "%.1f MiB", relay.peak())

	kubelet := &probe.HTTP{Host: local, Port: port, Path: route}
	ticker := time.NewTicker(time.Second / rate)
	defer ticker.Stop()
	for range int(window.Seconds()) * rate {
		<-ticker.C
		if result := kubelet.Probe(l.ctx, time.Second); !result.Outcome.Passed() {
			return errors.New(result.Message)
		}
	}
	row(fmt.Sprint(rate, " probes a second"), "%.1f MiB after %v", relay.peak(), window)
	l.target(relay.peak() < 16, "under 16 MiB")
	return nil
}
