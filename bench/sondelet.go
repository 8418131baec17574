//go:build linux

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

const grpcHealthProbe = "github.com/grpc-ecosystem/grpc-health-probe@v0.4.63"

func (l *lab) buildSondelet() error {
	return errors.Join(l.release("-tags", "grpcnotrace", module+"/cmd/sondelet"), l.copyAs("sondelet", "ours"))
}

// copies is the number of times that each program is installed. Two copies of one program
// can start 10% apart, depending on how the kernel has cached each.
const copies = 10

// copyAs installs a program as a package would. A file that the linker has
// written through a mapping is cached in small pages, and starts more slowly.
func (l *lab) copyAs(program, name string) error {
	data, err := os.ReadFile(l.path(program))
	for n := 0; n < copies && err == nil; n++ {
		err = os.WriteFile(l.copy(name, n), data, 0o700) //nolint:gosec // it is a program
	}
	return err
}

func (l *lab) copy(name string, run int) string { return l.path(name + strconv.Itoa(run%copies)) }

func (l *lab) wholeProcess() error {
	const runs = 1000
	heading("One check, whole process (median of %d runs, in random order)", runs)
	if err := errors.Join(
		l.buildSondelet(),
		l.release(grpcHealthProbe), l.copyAs("grpc-health-probe", "static"),
		l.goTool(nil, "install", grpcHealthProbe), l.copyAs("grpc-health-probe", "installed"),
	); err != nil {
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
	times := map[int][]time.Duration{}
	for run := range runs {
		commands := [][]string{
			{l.copy("ours", run), "check", l.url()},
			{"curl", "-q", "--fail", "--silent", "--noproxy", "*", "--max-time", "1", l.url()},
			{l.copy("ours", run), "check", "grpc://" + address},
			{l.copy("installed", run), "-addr", address},
			{l.copy("static", run), "-addr", address},
		}
		// In a fixed order, one gRPC client would always find the server warmed by another.
		for _, i := range rand.Perm(len(commands)) {
			cmd := exec.CommandContext(l.ctx, commands[i][0], commands[i][1:]...)
			began := time.Now()
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("%s: %w", cmd, err)
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	ratio := func(ours, theirs int, what, peer string) float64 {
		a, b := median(times[ours]).Seconds()*1000, median(times[theirs]).Seconds()*1000
		row("sondelet check, "+what, "%.1f ms; %s %.1f ms; ours is %.2f of it", a, peer, b, a/b)
		return a / b
	}
	l.target(ratio(0, 1, "HTTP", "curl") <= 0.5, "at most 0.5 of curl")
	l.target(ratio(2, 3, "gRPC", "grpc-health-probe from go install") <= 0.7, "at most 0.7 of that")
	ratio(2, 4, "gRPC", "grpc-health-probe built static and stripped")

	ours, err := os.Stat(l.copy("ours", 0))
	theirs, theirErr := os.Stat(l.copy("static", 0))
	if err := errors.Join(err, theirErr); err != nil {
		return err
	}
	row("size", "%.1f MB; the static grpc-health-probe %.1f MB", float64(ours.Size())/1e6, float64(theirs.Size())/1e6)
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
	relay, err := l.serve(port, env, l.copy("ours", 0), "relay", "--listen", local+":"+strconv.Itoa(port))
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
