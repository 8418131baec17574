//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

// An engine is a real dockerd or Podman in a network namespace of its own, with no route
// out. It has two images, both with /bin/puppet as their entry point: puppet:1
// has busybox too, and bare:1 has nothing else.
type engine struct {
	dir, namespace string
	program        func(*engine) (*exec.Cmd, error)
	daemon         *exec.Cmd
	exited         chan struct{}
}

var sharedEngine = shared(func() (*engine, error) {
	e, err := newEngine(filepath.Join(scratch, "bin", "puppet"), dockerd)
	atExit(e.remove)
	return e, err
})

// theEngine returns the engine that tests share, and starts it if no test has yet.
func theEngine(t testing.TB) *engine {
	t.Helper()
	puppetBinary(t)
	if onPodman(t) {
		return sharedPodman(t)
	}
	return sharedEngine(t)
}

// ownEngine starts an engine that the test may break.
func ownEngine(t testing.TB) *engine {
	t.Helper()
	e, err := newEngine(puppetBinary(t), dockerd)
	t.Cleanup(func() {
		if err := e.remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// newEngine returns an engine to remove even if it fails.
func newEngine(puppet string, program func(*engine) (*exec.Cmd, error)) (e *engine, err error) {
	e = &engine{program: program}
	if e.dir, err = os.MkdirTemp(scratch, ""); err != nil {
		return e, err
	}
	namespace := "sonde-" + filepath.Base(scratch) + "-" + filepath.Base(e.dir)
	if _, err := output(exec.Command("ip", "netns", "add", namespace)); err != nil {
		return e, err
	}
	e.namespace = namespace
	if _, err := output(exec.Command("ip", "-n", namespace, "link", "set", "lo", "up")); err != nil {
		return e, err
	}
	if err := e.startDaemon(); err != nil {
		return e, err
	}
	return e, errors.Join(e.importImage("puppet:1", true, puppet), e.importImage("bare:1", false, puppet))
}

func (e *engine) host() string { return "unix://" + filepath.Join(e.dir, "docker.sock") }

func dockerd(e *engine) (*exec.Cmd, error) {
	// The containerd of a dockerd that was killed dies with it, but looks alive until it is reaped.
	_ = os.Remove(e.dir + "/exec/containerd/containerd.pid")
	return exec.Command("dockerd", "--host", e.host(), "--config-file", e.dir+"/daemon.json",
			"--data-root", e.dir+"/data", "--exec-root", e.dir+"/exec", "--pidfile", e.dir+"/pid"),
		os.WriteFile(e.dir+"/daemon.json", []byte("{}"), 0o600)
}

func (e *engine) startDaemon() error {
	log, err := os.Create(filepath.Join(e.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	program, err := e.program(e)
	if err != nil {
		return err
	}
	daemon, exited := e.in(program), make(chan struct{})
	daemon.Stdout, daemon.Stderr = log, log
	if err := daemon.Start(); err != nil {
		return err
	}
	e.daemon, e.exited = daemon, exited
	go func() {
		defer close(exited)
		_ = daemon.Wait() // its log says why
	}()
	_ = poll("the engine", func() bool {
		_, err = output(e.command("version"))
		return err == nil || !e.running()
	})
	if err != nil {
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("the engine did not start: %w\n%s", err, said)
	}
	return nil
}

func (e *engine) running() bool {
	select {
	case <-e.exited:
		return false
	default:
		return e.daemon != nil
	}
}

func (e *engine) stopDaemon(signal syscall.Signal) {
	_ = e.daemon.Process.Signal(signal) // it may have ended
	<-e.exited
}

func (e *engine) remove() error {
	var errs []error
	run := func(cmd *exec.Cmd) string {
		out, err := output(cmd)
		errs = append(errs, err)
		return out
	}
	if e.daemon != nil && !e.running() {
		errs = append(errs, e.startDaemon()) // only it can end its containers
	}
	if e.running() {
		if ids := strings.Fields(run(e.command("ps", "--all", "--quiet"))); len(ids) > 0 {
			run(e.command(append([]string{"rm", "--force"}, ids...)...))
		}
		e.stopDaemon(syscall.SIGTERM)
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	errs = append(errs, err)
	for _, line := range slices.Backward(strings.Split(string(mounts), "\n")) {
		if fields := strings.Fields(line); len(fields) > 1 && e.dir != "" && strings.HasPrefix(fields[1], e.dir+"/") {
			errs = append(errs, unix.Unmount(fields[1], unix.MNT_DETACH))
		}
	}
	if e.namespace != "" {
		run(exec.Command("ip", "netns", "delete", e.namespace))
	}
	return errors.Join(errs...)
}

// out lets cmd reach the engine's socket and nothing else of it, as with Docker Desktop.
func (e *engine) out(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Environ(), "DOCKER_HOST="+e.host(), "DOCKER_CONFIG="+filepath.Join(e.dir, "config"))
	return cmd
}

// in runs cmd beside the engine, where containers and published ports can be reached.
func (e *engine) in(cmd *exec.Cmd) *exec.Cmd {
	inside := exec.Command("nsenter", append([]string{"--net=/run/netns/" + e.namespace, cmd.Path}, cmd.Args[1:]...)...)
	inside.Env = cmd.Env
	return e.out(inside)
}

func (e *engine) command(args ...string) *exec.Cmd { return e.out(exec.Command("docker", args...)) }

// docker returns the command's output, and fails the test if the command fails.
func (e *engine) docker(t testing.TB, args ...string) string {
	t.Helper()
	out, err := output(e.command(args...))
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// listen opens a port on the engine's own loopback.
func (e *engine) listen(t testing.TB) net.Listener {
	t.Helper()
	var l net.Listener
	e.inNamespace(t, func() (err error) {
		l, err = net.Listen("tcp4", "127.0.0.1:0")
		return err
	})
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// inNamespace calls open on a thread that is in the engine's network namespace.
func (e *engine) inNamespace(t testing.TB, open func() error) {
	t.Helper()
	var err error
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with the goroutine
		var namespace *os.File
		if namespace, err = os.Open("/run/netns/" + e.namespace); err != nil {
			return
		}
		defer namespace.Close()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			err = open()
		}
	})
	if thread.Wait(); err != nil {
		t.Fatal(err)
	}
}

// loadImage makes an image of busybox and a static binary, which is its entry
// point in /bin. The changes are Dockerfile instructions.
func (e *engine) loadImage(t testing.TB, tag, binary string, changes ...string) {
	t.Helper()
	if err := e.importImage(tag, true, binary, changes...); err != nil {
		t.Fatal(err)
	}
}

func (e *engine) importImage(tag string, busybox bool, binary string, changes ...string) error {
	layer, err := imageLayer(busybox, binary)
	if err != nil {
		return err
	}
	args := []string{"import", "--change", fmt.Sprintf("ENTRYPOINT [%q]", "/bin/"+filepath.Base(binary))}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	cmd := e.command(append(args, "-", tag)...)
	cmd.Stdin = bytes.NewReader(layer)
	_, err = output(cmd)
	return err
}

// imageLayer returns a tar archive of a root file system.
func imageLayer(busybox bool, binary string) ([]byte, error) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	errs := []error{w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755})}
	programs := map[string]string{filepath.Base(binary): binary}
	if busybox {
		list := exec.Command("busybox", "--list")
		applets, err := output(list)
		programs["busybox"] = list.Path
		errs = append(errs, err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}))
		errs = append(errs, writeAccounts(w))
		for _, applet := range strings.Fields(applets) {
			if programs[applet] == "" {
				errs = append(errs, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		content, readErr := os.ReadFile(programs[name])
		headerErr := w.WriteHeader(&tar.Header{Name: "bin/" + name, Mode: 0o755, Size: int64(len(content))})
		_, writeErr := w.Write(content)
		errs = append(errs, readErr, headerErr, writeErr)
	}
	errs = append(errs, w.Close())
	return layer.Bytes(), errors.Join(errs...)
}

// writeAccounts adds the user app. /etc/group is a link, as in images that Nix builds.
func writeAccounts(w *tar.Writer) error {
	return errors.Join(w.AddFS(fstest.MapFS{
		"etc":        {Mode: fs.ModeDir | 0o755},
		"etc/passwd": {Mode: 0o644, Data: []byte("root:x:0:0::/:/bin/sh\napp:x:1500:1501::/:/bin/sh\n")},
		"etc/groups": {Mode: 0o644, Data: []byte("root:x:0:\napp:x:1501:\nextra:x:1600:app\n")},
	}), w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "etc/group", Linkname: "groups"}))
}
