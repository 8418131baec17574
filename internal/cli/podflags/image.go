//go:build unix

package podflags

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/node/docker"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
)

// imageFlags are the flags that apply only to images.
type imageFlags struct {
	volumes, hosts, ports []string
	network, platform     string
	// These also apply to the dependencies of an app on the host.
	allowPrivileged, allowNetwork bool
}

func (f *imageFlags) add(set *pflag.FlagSet) {
	set.StringArrayVar(&f.volumes, "volume", nil, "fill a volume with a copy of a file or folder, as `NAME=PATH`; NAME= leaves it empty (repeatable)")
	set.StringVar(&f.network, "network", "", "join this Docker `network`, such as a Compose project's")
	set.StringArrayVar(&f.hosts, "add-host", nil, "add a name to the pod's /etc/hosts, as `NAME=IP` (repeatable)")
	set.StringArrayVar(&f.ports, "publish", nil, "publish a port of the pod on this machine, as `[[IP:]HOSTPORT:]PORT` (repeatable)")
	set.StringVar(&f.platform, "platform", "", "pull and run the images for this `platform`, such as linux/amd64 (default $DOCKER_DEFAULT_PLATFORM)")
	set.BoolVar(&f.allowPrivileged, "allow-privileged", false, "let the pod have hostPath, privileged, further capabilities, unsafe sysctls and the host's namespaces")
	set.BoolVar(&f.allowNetwork, "allow-network", false, "let pods and Compose services reach the network outside the run")
}

func (*imageFlags) names() []string {
	return []string{"volume", "network", "add-host", "publish", "platform"}
}

func (f *imageFlags) open(ctx context.Context, streams *cli.Streams, note func(string)) (*docker.Node, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	options.Pulling, options.Note = showPulls(streams), note
	return docker.NewNode(ctx, options)
}

func (f *imageFlags) options() (docker.Options, error) {
	options := docker.Options{
		Volumes: map[string]string{}, Network: f.network, AllowPrivileged: f.allowPrivileged, AllowNetwork: f.allowNetwork,
	}
	var errs []error
	check := func(flag, value, example string, err error) {
		if err != nil {
			errs = append(errs, text.Hint(fmt.Errorf("--%s %q: %w", flag, value, err), "for example: --%s %s", flag, example))
		}
	}
	for _, value := range f.volumes {
		name, path, ok := strings.Cut(value, "=")
		if !ok || name == "" {
			check("volume", value, "data=./testdata", errors.New("want NAME=PATH, with the volume's name in the manifest"))
		}
		options.Volumes[name] = path
	}
	for _, value := range f.hosts {
		host, err := docker.ParseHost(value)
		check("add-host", value, "db=host-gateway", err)
		options.Hosts = append(options.Hosts, host)
	}
	for _, value := range f.ports {
		port, err := docker.ParsePort(value)
		check("publish", value, "8080:80", err)
		options.Ports = append(options.Ports, port)
	}
	if f.platform != "" {
		var err error
		options.Platform, err = docker.ParsePlatform(f.platform)
		check("platform", f.platform, "linux/amd64", err)
	}
	return options, errors.Join(errs...)
}

// showPulls rewrites one line on a terminal, and adds a line now and then to a log.
func showPulls(streams *cli.Streams) func(docker.Progress) {
	const eraseLine = "\r\x1b[K"
	terminal, interval := output.IsTerminal(streams.Err), 5*time.Second
	if terminal {
		interval = 100 * time.Millisecond
	}
	var mu sync.Mutex // dependencies are pulled at the same time
	var shown time.Time
	return func(p docker.Progress) {
		mu.Lock()
		defer mu.Unlock()
		amount := units.HumanSize(float64(p.Done)) + " of " + units.HumanSize(float64(p.Total))
		switch {
		case p.Ended && terminal:
			fmt.Fprint(streams.Err, eraseLine)
			return
		case p.Ended:
			return
		case p.Total == 0:
			streams.Note("pulling %s", p.Image)
		case time.Since(shown) < interval:
			return
		case terminal:
			fmt.Fprint(streams.Err, eraseLine, amount)
		default:
			streams.Note("pulling %s: %s", p.Image, amount)
		}
		shown = time.Now()
	}
}
