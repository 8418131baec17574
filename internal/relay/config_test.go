package relay

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/text"
)

func TestIstiosFormIsReadAndWritten(t *testing.T) {
	const canonical = `{"/app-health/db/startupz":{"grpc":{"port":9000,"service":null},"timeoutSeconds":1},` +
		`"/app-health/web/readyz":{"httpGet":{"path":"/up?a&b","port":8080,"host":"h","scheme":"HTTPS","httpHeaders":[{"name":"a","value":"b"}]},"timeoutSeconds":2},` +
		`"/app-lifecycle/web/prestopz":{"tcpSocket":{"port":9000}}}`
	for text, want := range map[string]string{
		canonical: canonical, "": "{}", " \n": "{}", "{}": "{}", "null": "{}",
		`{"/app-lifecycle/x/livez": {"gRPC": {"Port": 1, "later": true}, "periodSeconds": 5, "exec": null}}`: `{"/app-lifecycle/x/livez":{"grpc":{"port":1,"service":null}}}`,
	} {
		if config, err := ParseConfig(text); err != nil || config.String() != want {
			t.Errorf("%s\ngave %s, %v", text, config, err)
		}
	}
}

func TestBadEntriesAreNamed(t *testing.T) {
	for entry, want := range map[string]string{
		`null`: "exactly one of", `{}`: "exactly one of", `5`: "exactly one of", `{"grpc":{"port":1},"tcpSocket":{"port":1}}`: "exactly one of",
		`{"exec":{"command":["x"]}}`:                                 "exec cannot be relayed",
		`{"httpGet":{"port":"80"}}`:                                  "httpGet.port must be a whole number",
		`{"httpGet":{"port":1,"httpHeaders":{"A":"secret"}}}`:        "httpGet.httpHeaders has the wrong type",
		`{"tcpSocket":{}}`:                                           "port 0 is not between",
		`{"grpc":{"port":65536}}`:                                    "port 65536 is not between",
		`{"grpc":{"port":1},"timeoutSeconds":-1}`:                    "timeoutSeconds -1 is negative",
		`{"grpc":{"port":1,"mode":"tls"}}`:                           `grpc.mode "tls" is not supported`,
		`{"httpGet":{"port":1,"scheme":"https"}}`:                    `httpGet.scheme "https" is not supported`,
		`{"httpGet":{"port":1,"protocol":"h2c"}}`:                    `httpGet.protocol "h2c" is not supported`,
		`{"httpGet":{"port":1,"protocol":"HTTP2","scheme":"HTTPS"}}`: "only supported with the scheme HTTP",
		`{"version":2,"quic":{"port":1}}`:                            "it has version 2, and this release reads up to 1",
	} {
		_, err := ParseConfig(`{"` + livez + `":{"tcpSocket":{"port":1}},"` + readyz + `":` + entry + `}`)
		wantError(t, err, readyz, want)
	}
	for _, route := range []string{"", "/app-health//livez", "/app-health/a/b/livez", "/app-health/a/", "/other/a/livez", "a/livez"} {
		_, err := ParseConfig(`{"` + route + `":{"tcpSocket":{"port":1}}}`)
		wantError(t, err, route, "not a route")
	}
	for text, want := range map[string]string{`{"secret`: "not valid JSON at byte 8", `[]`: "not a JSON object"} {
		_, err := ParseConfig(text)
		wantError(t, err, "", want)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	config := Config{livez: get(DefaultPort, "/")}
	_, err := New(config, Options{PodIP: loopback, Port: DefaultPort})
	wantError(t, err, livez, "port 15099 is the relay's own")
	for podIP, want := range map[string]string{"": "INSTANCE_IP is not set", "[::1]": "not an IP address", "shop.example": "not an IP address"} {
		_, err := New(config, Options{PodIP: podIP})
		wantError(t, err, "", want)
	}
}

func wantError(t *testing.T, err error, route, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), route) || !strings.Contains(err.Error(), want) || text.HintOf(err) == "" || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want %q in entry %q", err, want, route)
	}
}
