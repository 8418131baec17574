// Package proc reads what the kernel says about processes and their sockets.
package proc

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A Process is one process.
type Process struct {
	PID, Parent int
	// Group is the process group, where the platform needs it to trace descent.
	Group int
	// Name is the program's name, without its folder.
	Name string
	// UID is the effective user.
	UID int
	// Zombie is true once it has ended, until its parent reaps it.
	Zombie bool
	// Stopped is true while a signal such as SIGSTOP holds it. It is known only on Linux.
	Stopped bool
	// Handled has bit n-1 set if the process catches or blocks signal n.
	Handled uint64
	// Pending has bit n-1 set if signal n was sent to the process, and is not yet delivered.
	Pending uint64
}

// Handles reports whether the process has a use for the signal. The kernel
// drops any other signal that is sent to the PID 1 of a container.
func (p Process) Handles(signal syscall.Signal) bool { return p.Handled&(1<<(signal-1)) != 0 }

// Names returns the name of each process.
func Names(processes []Process) (names []string) {
	for _, p := range processes {
		names = append(names, p.Name)
	}
	return names
}

// Descendants returns the living processes below root, parents first. Members
// of group count too: without a subreaper, that is all that marks an orphan.
func Descendants(all []Process, root, group int) []Process {
	var found []Process
	children := map[int][]Process{}
	for _, p := range all {
		if p.Parent == root || (group > 1 && p.Group == group && p.Parent == 1) {
			found = append(found, p)
		} else if p.PID != root {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return slices.DeleteFunc(found, func(p Process) bool { return p.Zombie })
}

// ParseStatus reads the text of Linux's /proc/PID/status.
func ParseStatus(status string) Process {
	var p Process
	threads := 0
	for line := range strings.Lines(status) {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch key {
		case "Name":
			p.Name = value
		case "State":
			p.Zombie, p.Stopped = strings.HasPrefix(value, "Z"), strings.HasPrefix(value, "T")
		case "Threads":
			threads, _ = strconv.Atoi(value)
		case "Pid":
			p.PID, _ = strconv.Atoi(value)
		case "PPid":
			p.Parent, _ = strconv.Atoi(value)
		case "Uid":
			if ids := strings.Fields(value); len(ids) > 1 {
				p.UID, _ = strconv.Atoi(ids[1])
			}
		case "SigBlk", "SigCgt":
			mask, _ := strconv.ParseUint(value, 16, 64)
			p.Handled |= mask
		case "SigPnd", "ShdPnd":
			mask, _ := strconv.ParseUint(value, 16, 64)
			p.Pending |= mask
		}
	}
	// A process whose first thread has exited shows as a zombie while the rest run.
	p.Zombie = p.Zombie && threads <= 1
	return p
}

// A Listener is a listening TCP socket.
type Listener struct {
	Addr  netip.AddrPort
	Inode string
}

// ParseListeners reads the text of Linux's /proc/net/tcp and /proc/net/tcp6.
func ParseListeners(table string) []Listener {
	const listening = "0A"
	var listeners []Listener
	for line := range strings.Lines(table) {
		if !strings.Contains(line, " "+listening+" ") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) < 10 || fields[3] != listening {
			continue
		}
		if addr, ok := parseAddr(fields[1]); ok {
			listeners = append(listeners, Listener{addr, fields[9]})
		}
	}
	return listeners
}

// parseAddr reads an address that the kernel printed as 32-bit words.
func parseAddr(field string) (netip.AddrPort, bool) {
	ipHex, portHex, _ := strings.Cut(field, ":")
	raw, err := hex.DecodeString(ipHex)
	if err != nil {
		return netip.AddrPort{}, false
	}
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	ip, ok := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(portHex, 16, 16)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), ok && err == nil
}
