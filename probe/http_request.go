package probe

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// URL returns the address that the probe requests.
//
// The kubelet (formatURL in pkg/probe/http) parses the path as a URL, and then overwrites
// scheme and host. So "//healthz" requests "/", and a whole URL loses its host.
func (p *HTTP) URL() *url.URL {
	path := p.Path
	if path == "" {
		path = "/"
	}
	u, err := url.Parse(path)
	if err != nil {
		u = &url.URL{Path: path}
	}
	u.Scheme, u.Host = "http", hostPort(p.Host, p.Port)
	if p.Scheme == HTTPS {
		u.Scheme = "https"
	}
	return u
}

// prepare serializes the request once. It ignores an error, because the attempt then
// builds the request again and reports it.
func (p *HTTP) prepare() {
	if p.Scheme != Plain {
		return
	}
	if req, err := p.newRequest(context.Background()); err == nil {
		p.wire, p.address = serialize(req), req.URL.Host
	}
}

func (p *HTTP) newRequest(ctx context.Context) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL().String(), nil)
	if err != nil {
		return nil, err
	}
	header := req.Header
	for _, name := range slices.Sorted(maps.Keys(p.Header)) {
		for _, value := range p.Header[name] {
			header.Add(name, value)
		}
	}
	if _, ok := header["User-Agent"]; !ok {
		header.Set("User-Agent", UserAgent)
	}
	if _, ok := header["Accept"]; !ok {
		header.Set("Accept", "*/*")
	} else if header.Get("Accept") == "" {
		header.Del("Accept")
	}
	req.Host = header.Get("Host")
	return req, nil
}

// serialize returns the bytes that a Transport without keep-alives sends for
// req, or nil if a Transport would do anything more than send them.
func serialize(req *http.Request) []byte {
	if req.URL.Host == "" || req.URL.User != nil || !printable(req.URL.Host) {
		return nil
	}
	for name, values := range req.Header {
		switch name {
		case "Connection", "Upgrade", "Expect", "Trailer":
			return nil
		}
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, func(v string) bool { return !printable(v) }) {
			return nil
		}
	}
	var buf bytes.Buffer
	if err := req.Write(&buf); err != nil {
		return nil
	}
	return slices.Concat(bytes.TrimSuffix(buf.Bytes(), []byte("\r\n")), []byte("Connection: close\r\n\r\n"))
}

func printable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
