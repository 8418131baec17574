//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

const (
	module = "github.com/sonde/sonde"
	local  = "127.0.0.1"
)

// A lab is the binaries under test, and the nginx that they probe.
type lab struct {
	ctx    context.Context
	dir    string
	nginx  *child
	port   int
	missed int
}

const nginxConfig = `daemon off; pid nginx.pid; error_log stderr; worker_rlimit_nofile 16384;
events { worker_connections 16000; }
http { access_log off; server {
  listen 127.0.0.1:%d backlog=4096;
  location / { return 200 ok; }
  location /stub { stub_status; }
} }`

func openLab(ctx context.Context) (_ *lab, err error) {
	l := &lab{ctx: ctx}
	if l.dir, err = os.MkdirTemp("", "sonde-bench"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	// Sonde is built like this program, which is its peer.
	if err := l.goTool(nil, "install", module+"/cmd/sonde", module+"/internal/puppet/cmd/puppet"); err != nil {
		return nil, err
	}
	if l.port, err = puppet.FreePort(); err != nil {
		return nil, err
	}
	if err := os.WriteFile(l.path("nginx.conf"), fmt.Appendf(nil, nginxConfig, l.port), 0o600); err != nil {
		return nil, err
	}
	if l.nginx, err = l.serve(l.port, nil, "nginx", "-e", "stderr", "-p", l.dir, "-c", l.path("nginx.conf")); err != nil {
		return nil, err
	}
	fmt.Printf("%s, %d cores\n", runtime.Version(), runtime.NumCPU())
	return l, nil
}

func (l *lab) close() {
	if l.nginx != nil {
		l.nginx.stop()
	}
	_ = os.RemoveAll(l.dir) // it is a temporary folder
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) url() string { return fmt.Sprintf("http://%s:%d/", local, l.port) }

// release builds a program static and stripped, as releases are.
func (l *lab) release(args ...string) error {
	return l.goTool([]string{"CGO_ENABLED=0"}, append([]string{"install", "-trimpath", "-ldflags", "-s -w"}, args...)...)
}

func (l *lab) goTool(env []string, args ...string) error {
	cmd := exec.CommandContext(l.ctx, "go", args...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"GOBIN=" + l.dir})
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// serve starts a server, and waits until its port is open.
func (l *lab) serve(port int, env []string, argv ...string) (*child, error) {
	c, err := l.start(env, argv...)
	if err != nil {
		return nil, err
	}
	for range 200 {
		if (&probe.TCP{Host: local, Port: port}).Probe(l.ctx, time.Second).Outcome.Passed() {
			return c, nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil, fmt.Errorf("%s did not open port %d: %s", argv[0], port, c.stop())
}

func (l *lab) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
}

// requests returns how many nginx has served, which no prober can misreport.
func (l *lab) requests() (int, error) {
	resp, err := http.Get(l.url() + "stub")
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	words := strings.Fields(string(body))
	at := slices.Index(words, "Reading:")
	if err != nil || at < 1 {
		return 0, fmt.Errorf("nginx's status is %q: %w", body, err)
	}
	return strconv.Atoi(words[at-1])
}

func heading(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

func row(name, format string, args ...any) {
	fmt.Printf("  %-22s %s\n", name, fmt.Sprintf(format, args...))
}

// target prints whether a goal holds.
func (l *lab) target(holds bool, format string, args ...any) {
	verdict := "holds"
	if !holds {
		verdict = "MISSED"
		l.missed++
	}
	row("target "+verdict, format, args...)
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
