package diagnose_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/probe"
)

func TestACommandThatDialsIPv6(t *testing.T) {
	const busybox = "wget: can't connect to remote host: Connection refused"
	for _, tc := range []struct {
		output, listener string
		want             bool
	}{
		{"Connecting to localhost:8080 ([::1]:8080)\n" + busybox, "0.0.0.0:8080", true},
		{busybox, "127.0.0.1:8080", true},
		{"Error: connect ECONNREFUSED ::1:8080", "0.0.0.0:8080", true},
		{busybox, "[::]:8080", false},
		{busybox, "0.0.0.0:9090", false},
		{"wget: can't connect to remote host (127.0.0.1): Connection refused", "0.0.0.0:8080", false},
		{"connect to ::1 port 8080 failed: Connection refused\nTrying 127.0.0.1:8080\nThe requested URL returned error: 503", "0.0.0.0:8080", false},
	} {
		f := diagnose.Case{
			Prober: &probe.Exec{Command: []string{"wget", "-q", "http://localhost:8080/livez"}},
			Result: probe.Result{Outcome: probe.Failure, Code: 1, Message: tc.output},
			Listeners: func(context.Context, netip.Addr) ([]netip.AddrPort, error) {
				return []netip.AddrPort{netip.MustParseAddrPort(tc.listener)}, nil
			},
		}.Explain(t.Context())
		if strings.Contains(f.Hint, "dials ::1") != tc.want {
			t.Errorf("%+v: %+v", tc, f)
		}
	}
}
