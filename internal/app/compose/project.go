//go:build unix

package compose

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	projectPrefix = "sonde-compose-"
	// waitLimit is how long services may take to become healthy, once they are pulled and built.
	waitLimit = 5 * time.Minute
	waitPause = 500 * time.Millisecond
	downLimit = time.Minute
)

// A Project is a set of services that Sonde starts and removes.
type Project struct {
	name    string
	program []string
	record  *record
	// killed is true if Compose was killed, perhaps while the engine worked for it.
	killed bool
}

// NewProject records a new project, which has no containers yet. The caller closes it.
func NewProject(ctx context.Context) (*Project, error) {
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	p := &Project{name: projectPrefix + strings.ToLower(rand.Text()[:10]), program: program}
	if p.record, err = newRecord(p.name); err != nil {
		return nil, text.Hint(fmt.Errorf("--compose: %w", err), "Sonde records there which Compose projects it must remove; set XDG_CACHE_HOME to a writable folder")
	}
	return p, nil
}

// Network returns the name of the network that the services are on.
func (p *Project) Network() string { return p.name + "_default" }

// Create creates the project's network and containers, with copies of the files and
// folders that they mount. It starts none.
func (p *Project) Create(ctx context.Context, f *File, options Options, engine node.Engine) error {
	isolated, err := f.isolate(options, func(sources []string) (map[string]string, error) {
		return copyMounts(ctx, engine, sources)
	})
	if err != nil {
		return err
	}
	// The file holds the services' passwords, so only this user may read it.
	if err := os.WriteFile(p.filePath(), isolated, 0o600); err != nil {
		return err
	}
	return p.run(ctx, slices.Concat(p.fileFlags(f), []string{"up", "--no-start", "--quiet-pull"})...)
}

func copyMounts(ctx context.Context, engine node.Engine, sources []string) (map[string]string, error) {
	if len(sources) == 0 {
		return nil, nil
	}
	var paths []string
	for _, source := range sources {
		paths = append(paths, unescape(source))
	}
	byPath, err := engine.Copy(ctx, paths)
	if err != nil {
		return nil, text.Hint(err, "services get copies of their bind mounts, so that they cannot change your files; "+
			"mount less, or run the service yourself and name it with --dependency NAME=HOST:PORT")
	}
	copies := map[string]string{}
	for _, source := range sources {
		copies[source] = byPath[unescape(source)]
	}
	return copies, nil
}

func (p *Project) filePath() string { return filepath.Join(p.record.dir, "compose.json") }

func (p *Project) fileFlags(f *File) []string {
	return []string{"--project-directory", f.dir, "--file", p.filePath()}
}

// Up starts the wanted services, which Create has created, and those that they depend
// on. It returns when they run and are healthy, or have completed if they run once.
func (p *Project) Up(ctx context.Context, f *File, wanted []string) (err error) {
	defer os.Remove(p.filePath())
	file := p.fileFlags(f)
	var started map[string]Container
	if servers := slices.DeleteFunc(slices.Clone(wanted), f.RunsOnce); len(servers) > 0 {
		if err := p.run(ctx, slices.Concat(file, []string{"up", "--detach", "--quiet-pull"}, servers)...); err != nil {
			return err
		}
		if started, err = p.awaitHealthy(ctx); err != nil {
			return err
		}
	}
	for _, name := range wanted {
		if started[name].StartedAt.IsZero() {
			if err := p.run(ctx, append(file, "run", "--rm", "-T", name)...); err != nil {
				return fmt.Errorf("service %s did not complete: %w", name, err)
			}
		}
	}
	return nil
}

// awaitHealthy does the work of up --wait, which fails for a service that exits with code 0.
func (p *Project) awaitHealthy(ctx context.Context) (map[string]Container, error) {
	for deadline := time.Now().Add(waitLimit); ; {
		containers, err := p.Containers(ctx)
		if err != nil {
			return nil, err
		}
		var waiting string
		for _, name := range slices.Sorted(maps.Keys(containers)) {
			switch c := containers[name]; {
			case c.exitCode != 0:
				return nil, fmt.Errorf("service %s exited with code %d", name, c.exitCode)
			case c.Running && c.Unhealthy:
				return nil, fmt.Errorf("service %s is unhealthy", name)
			case c.Running && c.starting:
				waiting = name
			}
		}
		switch {
		case waiting == "":
			return containers, nil
		case time.Now().After(deadline):
			return nil, fmt.Errorf("service %s was not healthy after %s", waiting, text.Seconds(waitLimit))
		case !wait.For(ctx, waitPause):
			return nil, ctx.Err()
		}
	}
}

// run runs Compose below Sonde's shim, which kills it if Sonde dies, and keeps
// Ctrl-C from reaching it.
func (p *Project) run(ctx context.Context, args ...string) error {
	var out bytes.Buffer
	argv := slices.Concat(p.program, []string{"--ansi", "never", "--project-name", p.name}, args)
	// With COMPOSE_FILE, down would read the user's file, and remove the volumes that it names.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "COMPOSE_FILE=") })
	process, err := spawn.Start(spawn.Command{Argv: argv, Env: env, Dir: p.record.dir, Stdout: &out, Stderr: &out})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	switch exit := process.Wait(); {
	case ctx.Err() != nil:
		p.killed = true
		return ctx.Err()
	case exit.Code != 0:
		return fmt.Errorf("docker compose exited with code %d: %w", exit.Code, lastLine(out.Bytes()))
	}
	return nil
}

// A Container is the state of one service.
type Container struct {
	// IP is empty if it is not on the project's network.
	IP string
	// Ports are the TCP ports that its image exposes.
	Ports     []int
	Running   bool
	Unhealthy bool
	StartedAt time.Time
	// Completed is true if it has exited with code 0.
	Completed bool

	exitCode int
	starting bool // its health check has not passed yet
}

// Containers returns a container of each service, by the service's name.
func (p *Project) Containers(ctx context.Context) (map[string]Container, error) {
	ids, err := output(ctx, []string{"docker", "ps", "--all", "--quiet", "--filter", "label=com.docker.compose.project=" + p.name})
	if err != nil {
		return nil, fmt.Errorf("docker ps: %w", err)
	}
	out, err := output(ctx, append([]string{"docker", "container", "inspect"}, strings.Fields(string(ids))...))
	if err != nil {
		return nil, fmt.Errorf("docker container inspect: %w", err)
	}
	var inspected []struct {
		Config struct {
			Labels       map[string]string
			ExposedPorts object
		}
		State struct {
			Status    string
			ExitCode  int
			StartedAt time.Time
			Health    struct{ Status string }
		}
		NetworkSettings struct {
			Networks map[string]struct{ IPAddress string }
		}
	}
	if err := json.Unmarshal(out, &inspected); err != nil {
		return nil, fmt.Errorf("docker container inspect: %w", err)
	}
	containers := map[string]Container{}
	for _, c := range inspected {
		containers[c.Config.Labels["com.docker.compose.service"]] = Container{
			IP:    c.NetworkSettings.Networks[p.Network()].IPAddress,
			Ports: tcpPorts(slices.Collect(maps.Keys(c.Config.ExposedPorts))), StartedAt: c.State.StartedAt,
			Running: c.State.Status == "running", Unhealthy: c.State.Health.Status == "unhealthy",
			Completed: c.State.Status == "exited" && c.State.ExitCode == 0,
			exitCode:  c.State.ExitCode, starting: c.State.Health.Status == "starting",
		}
	}
	return containers, nil
}

// Close removes the project's containers, network, volumes and unnamed images.
func (p *Project) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), downLimit)
	defer cancel()
	down := []string{"down", "--volumes", "--remove-orphans", "--rmi", "local", "--timeout", "0"}
	err := p.run(ctx, down...)
	if p.killed {
		// The engine finishes a request whose client has gone, so more may appear.
		time.Sleep(time.Second)
		err = p.run(ctx, down...)
	}
	if err != nil {
		return text.Hint(errors.Join(fmt.Errorf("cannot remove Compose project %s: %w", p.name, err), p.record.release()), "the next run removes what is left")
	}
	return p.record.remove()
}

// Sweep removes the projects of runs that were killed, and returns how many there were.
func Sweep(ctx context.Context) (swept int, err error) {
	for _, r := range abandonedRecords() {
		program, findErr := findProgram(ctx)
		if findErr != nil {
			err = errors.Join(err, findErr, r.release())
			continue
		}
		if closeErr := (&Project{name: filepath.Base(r.dir), program: program, record: r}).Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		} else {
			swept++
		}
	}
	return swept, err
}
