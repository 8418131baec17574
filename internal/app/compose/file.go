// Package compose runs services of a Compose file through the user's own docker
// compose, in a project of their own that never touches the user's project.
package compose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/text/shellword"
)

// Config returns the file as `docker compose config --format json` resolves it. flags are Compose's own.
func Config(ctx context.Context, file string, flags ...string) ([]byte, error) {
	if _, err := os.Stat(file); err != nil {
		return nil, text.Hint(err, "name a Compose file, such as compose.yaml")
	}
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	out, err := output(ctx, slices.Concat(program, flags, []string{"--file", file, "config", "--format", "json"}))
	if err != nil {
		return nil, text.Hint(fmt.Errorf("%s: %w", file, err),
			"check it with: docker compose --file %s config", shellword.Quote(file))
	}
	return out, nil
}

// findProgram returns the command that runs Compose.
func findProgram(ctx context.Context) ([]string, error) {
	for _, program := range [][]string{{"docker", "compose"}, {"docker-compose"}} {
		if _, err := output(ctx, append(program, "version")); err == nil {
			return program, nil
		}
	}
	return nil, cmp.Or(ctx.Err(), text.Hint(errors.New("neither `docker compose` nor docker-compose runs on this machine"), "install Docker Compose 2 or later"))
}

// output runs a command. Its error is the last line that the command wrote to standard error.
func output(ctx context.Context, argv []string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		return nil, lastLine(exit.Stderr)
	}
	return out, err
}

func lastLine(output []byte) error {
	message := redact.ToolError(strings.TrimSpace(string(output)))
	// Compose takes three lines to say that a value has a stray $.
	message = strings.NewReplacer("\nYou may need", " You may need", "\n"+redact.Hidden, "").Replace(message)
	return errors.New(text.Clean(strings.TrimSpace(message[strings.LastIndexByte(message, '\n')+1:])))
}

// An object is a JSON object whose values are passed on unread.
type object map[string]json.RawMessage

// A File is a resolved Compose file.
type File struct {
	// dir is the folder against which Compose resolves paths.
	dir string
	// raw is the whole file, and services is the part of it that Sonde reads.
	raw      rawFile
	services map[string]service
}

type rawFile struct {
	Services map[string]object  `json:"services"`
	Volumes  map[string]object  `json:"volumes,omitempty"`
	Networks map[string]network `json:"networks,omitempty"`
	Secrets  object             `json:"secrets,omitempty"`
	Configs  object             `json:"configs,omitempty"`
}

type network struct {
	Internal      bool              `json:"internal"`
	DriverOptions map[string]string `json:"driver_opts"`
}

type service struct {
	ContainerName string   `json:"container_name"`
	Hostname      string   `json:"hostname"`
	Expose        []string `json:"expose"`
	Links         []string `json:"links"`
	Ports         []struct {
		Target   int    `json:"target"`
		Protocol string `json:"protocol"`
	} `json:"ports"`
	Networks map[string]struct {
		Aliases []string `json:"aliases"`
	} `json:"networks"`
	NetworkMode string  `json:"network_mode"`
	DependsOn   object  `json:"depends_on"`
	Labels      object  `json:"labels"`
	Deploy      object  `json:"deploy"`
	Volumes     []mount `json:"volumes"`

	// These can give the service power over the engine's host.
	VolumesFrom  []string          `json:"volumes_from"`
	PID          string            `json:"pid"`
	IPC          string            `json:"ipc"`
	Privileged   bool              `json:"privileged"`
	Devices      []json.RawMessage `json:"devices"`
	UseAPISocket bool              `json:"use_api_socket"`
	Provider     object            `json:"provider"`
}

// Load reads a Compose file, with the services of every profile.
func Load(ctx context.Context, path string) (*File, error) {
	config, err := Config(ctx, path, "--profile", "*")
	if err != nil {
		return nil, err
	}
	f, err := parse(config)
	if err != nil {
		return nil, text.Hint(fmt.Errorf("%s: cannot parse the output of docker compose config: %w", path, err), "use Docker Compose 2 or later")
	}
	f.dir, err = filepath.Abs(filepath.Dir(path))
	return f, err
}

func parse(config []byte) (*File, error) {
	var f File
	var typed struct {
		Services map[string]service `json:"services"`
	}
	err := errors.Join(json.Unmarshal(config, &f.raw), json.Unmarshal(config, &typed))
	f.services = typed.Services
	return &f, err
}

// Services returns the names of the file's services, in order.
func (f *File) Services() []string { return slices.Sorted(maps.Keys(f.services)) }

// Aliases returns the further host names of a service.
func (f *File) Aliases(name string) []string {
	s := f.services[name]
	aliases := []string{s.ContainerName, s.Hostname}
	for _, network := range s.Networks {
		aliases = append(aliases, network.Aliases...)
	}
	for _, other := range f.services {
		for _, link := range other.Links {
			if target, alias, _ := strings.Cut(link, ":"); target == name {
				aliases = append(aliases, alias)
			}
		}
	}
	for i, alias := range aliases {
		aliases[i] = strings.ToLower(alias)
	}
	slices.Sort(aliases)
	return slices.DeleteFunc(slices.Compact(aliases), func(alias string) bool { return alias == "" || alias == name })
}

// Ports returns the container's TCP ports that the file publishes or exposes.
func (f *File) Ports(name string) []int {
	ports := tcpPorts(f.services[name].Expose)
	for _, p := range f.services[name].Ports {
		if p.Protocol != "udp" {
			ports = append(ports, p.Target)
		}
	}
	return ports
}

// DependsOn returns the services that the file starts before this one.
func (f *File) DependsOn(name string) []string {
	return slices.Sorted(maps.Keys(f.services[name].DependsOn))
}

// RunsOnce reports whether another service waits for this one to complete.
func (f *File) RunsOnce(name string) bool {
	for _, s := range f.services {
		var need struct{ Condition string }
		if json.Unmarshal(s.DependsOn[name], &need) == nil && need.Condition == "service_completed_successfully" {
			return true
		}
	}
	return false
}

// tcpPorts reads ports such as 5432 and 5432/tcp, and leaves out all others.
func tcpPorts(written []string) (ports []int) {
	for _, s := range written {
		if port, err := strconv.Atoi(strings.TrimSuffix(s, "/tcp")); err == nil {
			ports = append(ports, port)
		}
	}
	return ports
}
