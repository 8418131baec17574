package proc

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
)

// All returns the processes of this machine.
func All() ([]Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var all []Process
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		// A process may end between the listing and the read.
		if status, err := os.ReadFile("/proc/" + entry.Name() + "/status"); err == nil {
			all = append(all, ParseStatus(string(status)))
		}
	}
	return all, nil
}

// Listeners returns the TCP addresses that these processes listen on.
func Listeners(processes []Process) ([]netip.AddrPort, error) {
	listening, err := listenersOf(processes)
	var addrs []netip.AddrPort
	for _, l := range listening {
		addrs = append(addrs, l.addr)
	}
	return addrs, err
}

// Servers returns those of the processes that hold a listening TCP socket.
func Servers(processes []Process) ([]Process, error) {
	listening, err := listenersOf(processes)
	return slices.DeleteFunc(slices.Clone(processes), func(p Process) bool {
		return !slices.ContainsFunc(listening, func(l heldListener) bool { return slices.Contains(l.holders, p.PID) })
	}), err
}

type heldListener struct {
	addr    netip.AddrPort
	holders []int
}

func listenersOf(processes []Process) ([]heldListener, error) {
	open := map[string][]int{}
	for _, p := range processes {
		dir := "/proc/" + strconv.Itoa(p.PID) + "/fd/"
		entries, err := os.ReadDir(dir)
		if os.IsPermission(err) {
			return nil, err
		}
		for _, entry := range entries {
			if link, err := os.Readlink(dir + entry.Name()); err == nil {
				open[link] = append(open[link], p.PID)
			}
		}
	}
	v4, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return nil, err
	}
	v6, _ := os.ReadFile("/proc/net/tcp6") // absent without IPv6
	var found []heldListener
	for _, l := range ParseListeners(string(v4) + string(v6)) {
		if holders := open["socket:["+l.Inode+"]"]; holders != nil {
			found = append(found, heldListener{l.Addr, holders})
		}
	}
	return found, nil
}
