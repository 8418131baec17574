// Package hook sends a lifecycle hook's request as the kubelet's
// pkg/kubelet/lifecycle does. It imports nothing from k8s.io, for the relay's sake.
package hook

import (
	"errors"
	"net/http"

	"github.com/sonde/sonde/probe"
)

// Send makes the hook's attempts with try. Any HTTP status passes. If an HTTPS
// request is answered in clear text, it is sent again that way, less its Authorization.
func Send(p probe.Prober, try func(probe.Prober) probe.Result) probe.Result {
	result := try(p)
	if get, ok := p.(*probe.HTTP); ok && errors.Is(result.Err, http.ErrSchemeMismatch) {
		header := get.Header.Clone()
		header.Del("Authorization")
		result = try(&probe.HTTP{Host: get.Host, Port: get.Port, Path: get.Path, Header: header, Dial: get.Dial})
	}
	if result.Code != 0 {
		result.Outcome, result.Err = probe.Success, nil
	}
	return result
}
