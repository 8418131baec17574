package diagnose

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/node/proc"
)

// freshFor is how long one reading of the listening ports is reused. It is less than the
// shortest period, so that no probe gets the same reading twice.
const freshFor = 500 * time.Millisecond

// A Machine reports what listens on this machine. Many targets that fail together
// share one reading. The zero value is ready to use.
type Machine struct {
	mu        sync.Mutex
	read      time.Time
	own       []net.Addr
	listeners []netip.AddrPort
	err       error
}

// Listeners fits [Case.Listeners]. It fails for the address of another machine,
// and on a system other than Linux.
func (m *Machine) Listeners(_ context.Context, addr netip.Addr) ([]netip.AddrPort, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.read) > freshFor {
		m.own, _ = net.InterfaceAddrs() // without them, only loopback is known to be ours
		if m.listeners, m.err = readListeners("/proc/net/tcp"); m.err == nil {
			v6, _ := readListeners("/proc/net/tcp6") // absent without IPv6
			m.listeners = append(m.listeners, v6...)
		}
		m.read = time.Now()
	}
	if !addr.IsLoopback() && !slices.ContainsFunc(m.own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.String()+"/") }) {
		return nil, errors.ErrUnsupported
	}
	return m.listeners, m.err
}

// readListeners stops at the first connection: Linux lists the listeners first,
// and a busy machine has tens of thousands of rows after them.
func readListeners(path string) (listeners []netip.AddrPort, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	rows := bufio.NewScanner(file)
	rows.Scan() // the heading
	for rows.Scan() {
		row := proc.ParseListeners(rows.Text())
		if len(row) == 0 {
			break
		}
		listeners = append(listeners, row[0].Addr)
	}
	return listeners, rows.Err()
}

// FirstUnprivilegedPort returns the lowest port that any user may bind on this
// machine. It is 0 where Linux's rule does not apply.
func FirstUnprivilegedPort() int {
	setting, _ := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start")
	port, _ := strconv.Atoi(strings.TrimSpace(string(setting)))
	return port
}

// ForbiddenHere reports whether the processes that Sonde starts lack the right to
// bind the port. It does not try, since that could take the port from the app.
func ForbiddenHere(port int) bool {
	if port >= FirstUnprivilegedPort() {
		return false
	}
	const netBindService = 1 << 10
	status, _ := os.ReadFile("/proc/self/status") // unknown counts as allowed
	_, rest, _ := strings.Cut(string(status), "\nCapEff:")
	mask, _, _ := strings.Cut(rest, "\n")
	capabilities, err := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
	return err == nil && capabilities&netBindService == 0
}
