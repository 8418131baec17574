//go:build unix

package host

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// podVariable is set for the user's command. It marks a server that the command
// starts through a daemon, as Gradle does, and that is therefore not its descendant.
const podVariable = "SONDE_POD"

// engineClients are programs whose ports are opened by a container engine.
var engineClients = []string{"docker", "docker-compose", "podman", "podman-compose", "nerdctl"}

// A portTakenError says that a process outside the pod answers at the pod's port.
type portTakenError struct {
	port  uint16
	owner string
}

func (e portTakenError) Error() string {
	return fmt.Sprintf("port %d was taken by %s, which is not part of the pod", e.port, e.owner)
}

func (portTakenError) Unwrap() error { return probe.ErrLocal }

// checkOwner ends the pod with an error if a process outside it listens at the
// address. The port was free before the pod started, but any process may take it
// later. Only Linux tells who owns a socket; elsewhere this finds nothing.
func (s *Sandbox) checkOwner(address netip.AddrPort) error {
	s.mu.Lock()
	known, err := s.ownPorts[address], s.portTaken
	s.mu.Unlock()
	if known || err != nil {
		return err
	}
	sockets := listeningSockets(address)
	if len(sockets) == 0 {
		return nil
	}
	owner := s.foreignOwner(address, sockets)
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner == "" {
		s.ownPorts[address] = true
		return nil
	}
	s.portTaken = text.Hint(portTakenError{address.Port(), owner},
		"stop that process, or start your app on another port and add --port %d=OTHER", address.Port())
	for _, inst := range s.instances {
		inst.Kill()
	}
	return s.portTaken
}

// foreignOwner describes a process outside the pod that has one of the sockets. It
// returns "" if there is none, or if that cannot be known.
func (s *Sandbox) foreignOwner(address netip.AddrPort, sockets []string) string {
	for _, inst := range s.all() {
		own, err := inst.processes()
		if err != nil {
			return ""
		}
		for _, p := range own {
			open, err := openFiles(p.PID)
			if os.IsPermission(err) || slices.Contains(engineClients, p.Name) {
				return ""
			}
			sockets = slices.DeleteFunc(sockets, func(socket string) bool { return slices.Contains(open, socket) })
		}
	}
	isForeign := func(file string) bool { return slices.Contains(sockets, file) }
	if len(sockets) == 0 {
		return ""
	}
	all, _ := proc.All() // with no list, the owner has no name
	for _, p := range all {
		if open, _ := openFiles(p.PID); slices.ContainsFunc(open, isForeign) {
			if s.owns(p.PID) {
				return ""
			}
			return fmt.Sprintf("process %d (%s)", p.PID, text.Clean(p.Name))
		}
	}
	if !slices.ContainsFunc(listeningSockets(address), isForeign) {
		return "" // it was closed meanwhile, and so may have been the pod's
	}
	return "a process of another user"
}

// owns reports whether the process is the pod's. It looks again, because the pod
// may have handed its socket to a new process since the first look.
func (s *Sandbox) owns(pid int) bool {
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(environ, []byte(s.marker())) || slices.ContainsFunc(s.all(), func(inst *instance) bool {
		own, _ := inst.processes()
		return slices.ContainsFunc(own, func(p proc.Process) bool { return p.PID == pid })
	})
}

func (s *Sandbox) marker() string { return podVariable + "=" + string(s.spec.Pod.UID) }

// listeningSockets returns the sockets that accept connections to the address, as
// the links in /proc/PID/fd name them.
func listeningSockets(address netip.AddrPort) (sockets []string) {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for _, l := range proc.ParseListeners(string(v4) + string(v6)) {
		if l.Addr.Port() == address.Port() && (l.Addr.Addr().IsUnspecified() || l.Addr.Addr() == address.Addr()) {
			sockets = append(sockets, "socket:["+l.Inode+"]")
		}
	}
	return sockets
}

func openFiles(pid int) (files []string, err error) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if link, err := os.Readlink(dir + entry.Name()); err == nil {
			files = append(files, link)
		}
	}
	return files, err
}
