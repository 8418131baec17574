//go:build unix

package compose

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func isolated(t *testing.T, service string, options Options) (string, error) {
	t.Helper()
	f, err := parse([]byte(`{"services": {"db": {` + service + `}}, "volumes": {"data": {"name": "users", "external": true}}}`))
	if err != nil {
		t.Fatal(err)
	}
	options.Wanted = []string{"db"}
	out, err := f.isolate(options, func(paths []string) (map[string]string, error) {
		copies := map[string]string{}
		for i, path := range paths {
			copies[path] = fmt.Sprint("/copy/", i)
		}
		return copies, nil
	})
	return string(out), err
}

func bind(source string) string {
	return fmt.Sprintf(`"volumes": [{"type": "bind", "source": %q, "target": "/data", "bind": {"selinux": "Z"}}]`, source)
}

func TestACopySharesNothingWithTheUsersProject(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ service, has, lacks string }{
		{bind(dir), `{"type":"bind","source":"/copy/0","target":"/data"}`, dir},
		{bind(dir + "/absent"), `{"type":"volume","target":"/data","volume":{"nocopy":true}}`, dir},
		{`"volumes": [{"type": "volume", "source": "data", "target": "/data"}]`, `"volumes":{"data":{}}`, "users"},
		{`"restart": "always", "deploy": {"replicas": 1, "restart_policy": {}}`, `"replicas":1`, "restart"},
		{`"network_mode": "host"`, `"internal":true`, "network_mode"},
		{`"dns": ["192.0.2.1"]`, `"dns":["127.0.0.254"]`, "192.0.2.1"},
		{`"labels": {"traefik.enable": "true"}, "logging": {"driver": "gelf"}`, `"db"`, "traefik"},
	} {
		if got, err := isolated(t, c.service, Options{}); err != nil || !strings.Contains(got, c.has) || strings.Contains(got, c.lacks) {
			t.Errorf("%s\ngives %s, %v", c.service, got, err)
		}
	}
}

func TestALinkGivesAName(t *testing.T) {
	f, err := parse([]byte(`{"services": {"store": {}, "web": {"links": ["store:DB", "store", "other:cache"]}}}`))
	if got := fmt.Sprint(f.Aliases("store")); err != nil || got != "[db]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestPowerOverTheHostNeedsAFlag(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for service, want := range map[string]string{
		bind(pipe): pipe, bind("/run/engine.sock"): "/run/engine.sock", bind("/sys"): "/sys",
		`"volumes_from": ["container:users-db"]`: "container:users-db",
		`"privileged": true`:                     "privileged", `"pid": "host"`: "pid", `"use_api_socket": true`: "use_api_socket",
	} {
		if _, err := isolated(t, service, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives the error %v", service, err)
		}
		if got, err := isolated(t, service, Options{AllowPrivileged: true}); err != nil || !strings.Contains(got, want) {
			t.Errorf("with the flag, %s gives %s, %v", service, got, err)
		}
	}
}
