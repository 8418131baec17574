package probe_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/sonde/sonde/probe"
)

func ExampleHTTP() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	addr := netip.MustParseAddrPort(server.Listener.Addr().String())

	p := &probe.HTTP{Host: addr.Addr().String(), Port: int(addr.Port()), Path: "/healthz"}
	result := p.Probe(context.Background(), 10*time.Second)
	fmt.Println(result.Outcome, "-", result.Message)
	// Output: failure - HTTP probe failed with statuscode: 404
}
