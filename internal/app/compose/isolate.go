package compose

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
)

// Options say which services run, and what they may touch.
type Options struct {
	// Wanted are started with those that they depend on, other than those in Skip.
	Wanted, Skip []string
	// AllowPrivileged allows the settings that give a service power over the engine's host.
	AllowPrivileged bool
	// AllowNetwork lets the services reach the network outside the project.
	AllowNetwork bool
}

// droppedKeys would make a copy clash with the user's own project, come back after the
// run, or write to the user's log server.
var droppedKeys = []string{
	"ports", "container_name", "networks", "profiles", "depends_on", "links", "external_links", "restart", "logging",
}

var proxyLabel = regexp.MustCompile(`^(traefik|caddy)`)

// A copier returns the path of a copy for each file or folder.
type copier func(paths []string) (map[string]string, error)

// isolate returns a Compose file for a project that shares nothing with the user's
// own: no port, container, network, volume or file.
func (f *File) isolate(options Options, copyAll copier) ([]byte, error) {
	names := f.withDependencies(options)
	var sources []string
	var errs []error
	for _, name := range names {
		for _, m := range f.services[name].Volumes {
			if m.Type == bindMount && kindOf(m.Source) == copiable && !slices.Contains(sources, m.Source) {
				sources = append(sources, m.Source)
			}
		}
		if needs := f.services[name].privileges(); len(needs) > 0 && !options.AllowPrivileged {
			errs = append(errs, text.Hint(
				fmt.Errorf("service %s has %s, which gives it power over the engine's host", name, text.List(needs)),
				"if it may have that, pass --allow-privileged; --without %s leaves it out", name))
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	copies, err := copyAll(sources)
	if err != nil {
		return nil, err
	}
	out := rawFile{
		Services: map[string]object{}, Volumes: map[string]object{}, Secrets: f.raw.Secrets, Configs: f.raw.Configs,
	}
	if !options.AllowNetwork {
		// An internal network still leads to the engine's host, unless the host has no address on it.
		noHostAddress := map[string]string{"com.docker.network.bridge.inhibit_ipv4": "true"}
		out.Networks = map[string]network{"default": {Internal: true, DriverOptions: noHostAddress}}
	}
	for _, name := range names {
		out.Services[name] = f.isolateService(name, options, copies)
	}
	for name := range f.raw.Volumes {
		out.Volumes[name] = object{} // new and empty, even if the user's is external
	}
	return json.Marshal(out)
}

func (f *File) withDependencies(options Options) (names []string) {
	for queue := slices.Clone(options.Wanted); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !slices.Contains(names, name) && f.raw.Services[name] != nil {
			names = append(names, name)
			queue = append(queue, slices.Sorted(maps.Keys(f.needs(name, options.Skip)))...)
		}
	}
	return names
}

// needs returns the service's depends_on, without the services to skip.
func (f *File) needs(name string, skip []string) object {
	needs := maps.Clone(f.services[name].DependsOn)
	maps.DeleteFunc(needs, func(need string, _ json.RawMessage) bool { return slices.Contains(skip, need) })
	return needs
}

func (f *File) isolateService(name string, options Options, copies map[string]string) object {
	s, written := maps.Clone(f.raw.Services[name]), f.services[name]
	for _, key := range droppedKeys {
		delete(s, key)
	}
	if deploy := maps.Clone(written.Deploy); deploy != nil {
		delete(deploy, "restart_policy")
		s["deploy"] = toJSON(deploy)
	}
	if labels := maps.Clone(written.Labels); labels != nil {
		// A proxy that watches the engine would send the user's own requests to the copy.
		maps.DeleteFunc(labels, func(key string, _ json.RawMessage) bool { return proxyLabel.MatchString(key) })
		s["labels"] = toJSON(labels)
	}
	if needs := f.needs(name, options.Skip); len(needs) > 0 {
		s["depends_on"] = toJSON(needs)
	}
	if written.NetworkMode != "none" && !strings.HasPrefix(written.NetworkMode, "service:") {
		delete(s, "network_mode")
		s["networks"] = toJSON(map[string]map[string][]string{"default": {"aliases": append(f.Aliases(name), name)}})
		if !options.AllowNetwork {
			s["dns"] = toJSON([]string{node.NoDNS})
		}
	}
	if len(written.Volumes) > 0 {
		mounts := slices.Clone(written.Volumes)
		for i, m := range mounts {
			switch copied, ok := copies[m.Source]; {
			case m.Type != bindMount:
			case ok:
				mounts[i] = mount{Type: bindMount, Source: copied, Target: m.Target, ReadOnly: m.ReadOnly}
			case kindOf(m.Source) != special: // Compose would create the folder
				mounts[i] = mount{Type: volumeMount, Target: m.Target, Volume: object{"nocopy": toJSON(true)}}
			}
		}
		s["volumes"] = toJSON(mounts)
	}
	return s
}

func toJSON[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // it came from JSON, or is plain data
	return data
}

// A mountType is the type of an entry of a service's volumes.
type mountType string

const (
	bindMount   mountType = "bind"
	volumeMount mountType = "volume"
)

type mount struct {
	Type     mountType `json:"type"`
	Source   string    `json:"source,omitempty"`
	Target   string    `json:"target"`
	ReadOnly bool      `json:"read_only,omitempty"`
	Volume   object    `json:"volume,omitempty"`
	Tmpfs    object    `json:"tmpfs,omitempty"`
	Image    object    `json:"image,omitempty"`
}

// A sourceKind says what is at the source of a bind mount.
type sourceKind uint8

const (
	copiable sourceKind = iota
	missing
	// special is a socket, a device, or a folder of the kernel's.
	special
)

var specialPath = regexp.MustCompile(`^/(proc|sys|dev)(/|$)|^(/var)?/run$|\.sock$`)

// kindOf takes a path as Compose prints it, with each $ doubled.
func kindOf(source string) sourceKind {
	// The names also cover what exists only in the virtual machine of Docker Desktop.
	switch info, err := os.Stat(unescape(source)); {
	case specialPath.MatchString(source), err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return special
	case errors.Is(err, fs.ErrNotExist):
		return missing
	}
	return copiable // the engine may read what this user cannot
}

func unescape(value string) string { return strings.ReplaceAll(value, "$$", "$") }

// privileges names the settings through which the service could change the host or the user's containers.
func (s service) privileges() (needs []string) {
	add := func(has bool, what string) {
		if has {
			needs = append(needs, what)
		}
	}
	for _, m := range s.Volumes {
		add(m.Type == bindMount && kindOf(m.Source) == special, "a mount that cannot be copied ("+m.Source+")")
	}
	for _, from := range s.VolumesFrom {
		add(strings.HasPrefix(from, "container:"), "volumes_from: "+from)
	}
	add(s.PID == "host" || strings.HasPrefix(s.PID, "container:"), "pid: "+s.PID)
	add(s.IPC == "host" || strings.HasPrefix(s.IPC, "container:"), "ipc: "+s.IPC)
	add(s.Privileged, "privileged")
	add(len(s.Devices) > 0, "devices")
	add(s.UseAPISocket, "use_api_socket")
	add(s.Provider != nil, "provider")
	return needs
}
