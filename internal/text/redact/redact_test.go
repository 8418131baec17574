package redact

import "testing"

func TestTail(t *testing.T) {
	for in, want := range map[string]string{
		"httpGet: {path: /healthz, port: 80}":                       "httpGet: {path: /healthz, port: 80}",
		"httpHeaders:":                                              "httpHeaders:",
		"port: 80, httpHeaders: [{name: A, value: hunter2}]":        "port: 80, httpHeaders:…",
		`"port":80}}},{"kind":"Secret","data":{"a":"aHVudGVyMg=="}`: `"port":80}}},{"kind":"Secret","data":…`,
		`["curl", "-H", "X-Pin: hunter2"]`:                          `["curl", "-H…`,
		`- "X-Pin: hunter2"`:                                        `- "X-Pin:…`,
		"curl -sfH 'X-Pin: hunter2'":                                "curl -sfH…",
		"mysqladmin ping -phunter2":                                 "mysqladmin ping -p…",
		"PGPASSWORD=hunter2 psql":                                   "PGPASSWORD=…",
		"path: /ready?token=hunter2":                                "path: /ready?token=…",
		"path: http://me:hunter2@host/":                             "path: http://…",
	} {
		if got := Tail(in); got != want {
			t.Errorf("Tail(%q) = %q, want %q", in, got, want)
		}
	}
}
