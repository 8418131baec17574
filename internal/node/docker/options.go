package docker

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Options are the user's choices, and where to report.
type Options struct {
	// Volumes has a file or folder of this machine for some of the pod's volumes,
	// by name. An empty path stands for an empty folder.
	Volumes map[string]string
	// Network is the engine's network to join; empty means its default bridge.
	Network string
	Hosts   []Host
	Ports   []Port
	// Platform, if not nil, is the platform of the images to pull and run.
	Platform *Platform
	// AllowPrivileged allows the settings that give a pod power over the engine's host.
	AllowPrivileged bool
	// AllowNetwork lets pods reach the network outside the run.
	AllowNetwork bool

	// Note gets each message about what is ignored or differs from a cluster, once.
	Note func(string)
	// Pulling follows the pull of an image.
	Pulling func(Progress)
}

// A Platform is an operating system and a processor, such as linux/amd64.
type Platform = ocispec.Platform

// platformVariable is the default platform of the docker command.
const platformVariable = "DOCKER_DEFAULT_PLATFORM"

// ParsePlatform reads linux/ARCH[/VARIANT], or ARCH alone.
func ParsePlatform(s string) (*Platform, error) {
	platform, err := platforms.Parse(s)
	if err != nil || (strings.Contains(s, "/") && platform.OS != "linux") {
		return nil, errors.New("want linux/ARCH, such as linux/amd64")
	}
	platform.OS = "linux" // and not that of this machine
	return &platform, nil
}

// hostGateway is the engine's word for the address of its host.
const hostGateway = "host-gateway"

// A Host is an entry for the pod's /etc/hosts.
type Host struct{ Name, Address string }

// ParseHost reads NAME=IP or NAME:IP, as docker run does.
func ParseHost(s string) (Host, error) {
	i := strings.IndexAny(s, "=:")
	if i <= 0 || strings.ContainsFunc(s[:i], func(r rune) bool { return r <= ' ' }) {
		return Host{}, errors.New("want NAME=IP")
	}
	host := Host{s[:i], strings.Trim(s[i+1:], "[]")}
	if _, err := netip.ParseAddr(host.Address); err != nil && host.Address != hostGateway {
		return Host{}, errors.New("the address must be an IP address or " + hostGateway)
	}
	return host, nil
}

// A Port opens one of the pod's TCP ports on the engine's host.
type Port struct {
	Host netip.AddrPort
	Pod  uint16
}

// ParsePort reads [[IP:]HOSTPORT:]PORT. Unlike docker run it defaults to
// loopback, so that an app under test is not open to the network.
func ParsePort(s string) (Port, error) {
	host, pod := s, s
	if i := strings.LastIndex(s, ":"); i >= 0 {
		host, pod = s[:i], s[i+1:]
	}
	if !strings.Contains(host, ":") {
		host = "127.0.0.1:" + host
	}
	address, hostErr := netip.ParseAddrPort(strings.TrimSuffix(host, "/tcp"))
	number, podErr := strconv.ParseUint(strings.TrimSuffix(pod, "/tcp"), 10, 16)
	if hostErr != nil || podErr != nil || address.Port() == 0 || number == 0 {
		return Port{}, errors.New("want [[IP:]HOSTPORT:]PORT, with TCP ports from 1 to 65535")
	}
	return Port{address, uint16(number)}, nil
}
