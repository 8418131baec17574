package diagnose_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

func freePort(t *testing.T) int {
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

func listen(t *testing.T, network, host string, port int) {
	l, err := net.Listen(network, net.JoinHostPort(host, fmt.Sprint(port)))
	if err != nil && network == "tcp6" {
		t.Skip("this machine has no IPv6")
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
}

func refusal(t *testing.T, host string, port int) diagnose.Case {
	c := attempt(t, &probe.TCP{Host: host, Port: port}, generous)
	c.Listeners = new(diagnose.Machine).Listeners
	return c
}

func TestListeningOnTheWrongAddress(t *testing.T) {
	for _, tc := range []struct{ network, bound, dialled, want string }{
		{"tcp4", "127.0.0.1", "127.0.0.2", "loopback only (127.0.0.1:|0.0.0.0"},
		{"tcp6", "::1", "127.0.0.1", "loopback only ([::1]:"},
		{"tcp4", "0.0.0.0", "::1", "listens on 0.0.0.0:|every address"},
		{"tcp6", "::", "127.0.0.1", "IPv6 only"},
	} {
		t.Run(tc.bound, func(t *testing.T) {
			port := freePort(t)
			listen(t, tc.network, tc.bound, port)
			if tc.dialled == "::1" {
				listen(t, "tcp6", "::1", 0) // to skip without IPv6
			}
			if wantHint(t, refusal(t, tc.dialled, port), tc.want).Provisional {
				t.Error("no later look can change that")
			}
		})
	}
}

func TestNotListeningYet(t *testing.T) {
	port := freePort(t)
	c := refusal(t, "localhost", port)
	wantHint(t, c, "not listening|--wait")
	c.Kind, c.Place = health.Liveness, diagnose.OnHost
	c.Listeners = nil
	wantHint(t, c, "add a startupProbe|not on loopback only")
	c.WasOpen = true
	wantHint(t, c, "was open")
}

func TestAPortThatOpensAfterTheAttemptIsNoFault(t *testing.T) {
	for _, network := range []string{"tcp4", "tcp"} {
		port := freePort(t)
		c := refusal(t, "127.0.0.2", port)
		listen(t, network, "", port)
		if !wantHint(t, c, "not listening").Provisional {
			t.Error("the finding is taken as final")
		}
	}
}

func TestThisMachineSaysNothingOfAnother(t *testing.T) {
	if _, err := new(diagnose.Machine).Listeners(t.Context(), netip.MustParseAddr("203.0.113.1")); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
