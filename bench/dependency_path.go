//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/docker"
	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A pathFigures is the output of `echo measure`.
type pathFigures struct {
	roundTrip time.Duration
	down, up  float64 // bytes per second
}

// dependencyPath measures what Sonde's proxy costs between an app and its
// dependency. It uses the engine that the docker command uses.
func (l *lab) dependencyPath() (err error) {
	if err := l.release(module + "/bench/echo"); err != nil {
		return err
	}
	image := fmt.Sprint("sonde-bench-echo:", os.Getpid())
	if out, err := exec.CommandContext(l.ctx, "sh", "-c", `tar -C "$0" -c echo | docker import - "$1"`, l.dir, image).CombinedOutput(); err != nil {
		return fmt.Errorf("cannot import an image: %w\n%s", err, out)
	}
	defer func() { err = errors.Join(err, exec.Command("docker", "rmi", image).Run()) }()
	engine, err := docker.NewNode(l.ctx, docker.Options{Note: func(note string) { fmt.Println("note:", note) }})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()

	db, _, err := l.startEchoPod(engine.NewSandbox, image)
	if err != nil {
		return err
	}
	defer db.Close()
	services, err := engine.NewServices(l.ctx, []node.Service{
		{Name: "db", Hosts: []string{"db"}, Ports: []int{80}}, {Name: "host", Hosts: []string{"host"}, Ports: []int{80}},
	})
	if err != nil {
		return err
	}
	defer services.Close()
	box, app, err := l.startEchoPod(services.NewSandbox, image)
	if err != nil {
		return err
	}
	defer box.Close()

	port, err := puppet.FreePort()
	if err != nil {
		return err
	}
	inPod, onHost := db.IP()+":80", fmt.Sprint(local, ":", port)
	server, err := l.serve(port, nil, l.path("echo"), "serve", onHost)
	if err != nil {
		return err
	}
	defer server.stop()
	toPod, err := proxy.NewPort(netip.MustParseAddrPort(local + ":0"))
	if err != nil {
		return err
	}
	defer toPod.Close()
	if err := errors.Join(
		services.SetBackend(l.ctx, "db", 80, node.Backend{Address: inPod}),
		services.SetBackend(l.ctx, "host", 80, node.Backend{Address: onHost, Dial: new(net.Dialer).DialContext}),
		toPod.SetBackend(func(ctx context.Context) (net.Conn, error) { return engine.Dial(ctx, "tcp", inPod) }),
	); err != nil {
		return err
	}

	fromPod := func(address string) (string, error) {
		result := (&probe.Exec{Command: []string{"/echo", "measure", address}, Start: app.Exec}).Probe(l.ctx, 5*time.Minute)
		return result.Message, result.Err
	}
	fromHost := func(address string) (string, error) {
		out, err := exec.CommandContext(l.ctx, l.path("echo"), "measure", address).CombinedOutput()
		return string(out), err
	}
	heading("The path to a dependency, with no fault: median of 2,000 round trips, and 512 MiB each way")
	direct, err := measurePath("pod to pod, no proxy", fromPod, inPod)
	if err != nil {
		return err
	}
	for _, path := range []struct {
		name    string
		from    func(string) (string, error)
		address string
	}{{"pod to pod", fromPod, "db:80"}, {"pod to host", fromPod, "host:80"}, {"host to pod", fromHost, toPod.Address().String()}} {
		got, err := measurePath(path.name, path.from, path.address)
		if err != nil {
			return err
		}
		l.target(got.roundTrip-direct.roundTrip < time.Millisecond && min(got.down, got.up) >= 100e6, "adds under 1 ms, and carries 100 MB/s")
	}
	return nil
}

func measurePath(name string, from func(string) (string, error), address string) (f pathFigures, err error) {
	out, err := from(address)
	if err == nil {
		_, err = fmt.Sscan(out, &f.roundTrip, &f.down, &f.up)
	}
	if err != nil {
		return f, fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(out))
	}
	row(name, "%.3f ms, %.0f MB/s down, %.0f MB/s up", f.roundTrip.Seconds()*1e3, f.down/1e6, f.up/1e6)
	return f, nil
}

// startEchoPod returns once the pod serves on port 80.
func (l *lab) startEchoPod(create func(context.Context, *podspec.Spec) (node.Sandbox, error), image string) (node.Sandbox, pod.Instance, error) {
	set := manifest.Parse("pod.yaml", fmt.Appendf(nil,
		`{apiVersion: v1, kind: Pod, metadata: {name: echo}, spec: {containers: [{name: echo, image: %q, command: [/echo, serve, ":80"]}]}}`, image))
	w := set.Workloads[0]
	box, err := create(l.ctx, &podspec.Spec{Pod: w.Pod, Workload: w, Set: set})
	if err != nil {
		return nil, nil, err
	}
	instance, err := box.Start(l.ctx, &w.Pod.Spec.Containers[0], io.Discard)
	for range 200 {
		if err != nil {
			break
		}
		if (&probe.TCP{Host: box.IP(), Port: 80, Dial: box.Dial}).Probe(l.ctx, time.Second).Outcome.Passed() {
			return box, instance, nil
		}
		err = l.sleep(50 * time.Millisecond)
	}
	return nil, nil, errors.Join(errors.New("the echo pod did not open its port"), err, box.Close())
}
