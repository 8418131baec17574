// Package hook sends a lifecycle hook's request as the kubelet's
// pkg/kubelet/lifecycle does. The relay uses it, so it must not import k8s.io.
package hook

import (
	"errors"
	"net/http"

	"github.com/sonde/sonde/probe"
)

// Send makes the hook's attempts with try. Any HTTP status passes. If an HTTPS
// request is answered in clear text, the kubelet's runHTTPHandler
// sends it again over HTTP without the Authorization header, and so does Send.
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
