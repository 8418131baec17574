package quirk

import (
	"errors"
	"net/http"

	"github.com/sonde/sonde/probe"
)

// SendHook makes a lifecycle hook's attempts with try. Any HTTP status passes. If an HTTPS
// request is answered in clear text, the kubelet's runHTTPHandler
// sends it again over HTTP without the Authorization header, and so does SendHook.
func SendHook(p probe.Prober, try func(probe.Prober) probe.Result) probe.Result {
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
