package diagnose

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/probe"
)

func (c Case) unknownService(ctx context.Context) Finding {
	p, _ := c.Prober.(*probe.GRPC)
	if p.Service == "" {
		return found("the gRPC health service has no status for the whole server",
			"the health service has no status for the server as a whole; register one under the empty name, or name a service %s",
			c.wording("in grpc.service", "as grpc://HOST:PORT/SERVICE"))
	}
	cause := "the gRPC service " + quote(p.Service) + " is not registered"
	fix := "set its status in the app's health server, or correct " + c.wording("grpc.service", "the name")
	if c.endpoint().askHealth(ctx, p.UseTLS).Err == nil {
		fix += "; the server as a whole answers, so you can also leave the name out"
	}
	return found(cause, "%s with the health service; %s", cause, fix)
}

func (c Case) failedCall() Finding {
	to := c.endpoint()
	switch {
	case notGRPC(c.Result.Err):
		return found(fmt.Sprintf("port %d speaks HTTP, and not gRPC", to.port),
			"port %d answers as an HTTP/2 server that is not gRPC; check the port, or %s", to.port, c.protocolFix(protocol{scheme: to.scheme})).asMismatch()
	case status.Code(c.Result.Err) == codes.Unimplemented:
		return found("the app has no gRPC health service",
			"the gRPC server has no health service; register grpc.health.v1.Health, which gRPC's libraries provide, or %s to test only that it accepts connections",
			c.wording("use tcpSocket", "use tcp://"))
	}
	return found("the gRPC health service needs authentication",
		"the server wants credentials, and a gRPC probe cannot send any; exempt grpc.health.v1.Health from authentication")
}
