package docker

import (
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
)

// Podman's compatible API behaves differently from Docker's. This file holds the
// corrections for a container's settings; volumes.go and exec.go hold the others.

// podmanWritable are the folders at which Podman mounts a tmpfs if the root is read-only.
var podmanWritable = []string{"/run", "/tmp", "/var/tmp"}

// podmanLacks are the default capabilities that Podman leaves out.
var podmanLacks = []string{"AUDIT_WRITE", "MKNOD", "NET_RAW"}

// adaptToPodman makes the container behave as it would on Docker. It returns a
// note for each difference that remains.
func adaptToPodman(config *container.Config, host *container.HostConfig) (notes []string) {
	// Docker takes the host name from the container whose network is joined.
	host.UTSMode = container.UTSMode(host.NetworkMode)
	if host.ReadonlyRootfs {
		host.Tmpfs = map[string]string{}
		for _, folder := range podmanWritable {
			if !hasMountAt(host, folder) {
				host.Tmpfs[folder] = "ro" // Podman copies the image's files into it
			}
		}
	}
	switch name, _, _ := strings.Cut(config.User, ":"); {
	case name != "" && name != "0" && name != "root":
		if len(host.CapAdd) > 0 {
			notes = append(notes, "Podman gives added capabilities to a user other than root; on a cluster only a program with file capabilities gets them")
		}
	case !slices.Contains(host.CapDrop, allCapabilities) && !slices.Contains(host.CapAdd, allCapabilities):
		for _, c := range podmanLacks {
			if !slices.Contains(host.CapDrop, c) {
				host.CapAdd = append(host.CapAdd, c)
			}
		}
	}
	if host.Memory > 0 {
		notes = append(notes, "on Podman, going over the memory limit kills one process; a cluster kills the whole container")
	}
	return notes
}

// hasMountAt reports whether a volume is mounted at the folder or above it.
func hasMountAt(host *container.HostConfig, folder string) bool {
	return slices.ContainsFunc(host.Mounts, func(m mount.Mount) bool { return isWithin(folder, m.Target) }) ||
		slices.ContainsFunc(host.Binds, func(bind string) bool { return isWithin(folder, strings.Split(bind, ":")[1]) })
}

// isPodmanStartError reports whether an exec's exit code and output are Podman's
// report that the command could not start. Podman gives the PID 0 for any exec that
// has ended, so the PID cannot tell.
func isPodmanStartError(code int, output string) bool {
	const firstCode, lastCode = 125, 127
	first, _, _ := strings.Cut(output, "\n")
	return code >= firstCode && code <= lastCode && strings.HasPrefix(first, "Error: ") && strings.Contains(first, "OCI ")
}
