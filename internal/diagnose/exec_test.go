//go:build unix

package diagnose_test

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/probe"
)

func TestExecFaults(t *testing.T) {
	dir := t.TempDir()
	script := func(name, content string, mode os.FileMode) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), mode); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for _, tc := range []struct {
		name    string
		argv    []string
		timeout time.Duration
		want    string
	}{
		{"no such program", []string{"no-such-program", secret}, 0, `no such program as "no-such-program" on this host|a hung container is never restarted`},
		{"no shell", []string{dir + "/bash", "-c", "true"}, 0, "no shell"},
		{"a whole line", []string{"redis-cli -a " + secret + " ping"}, 0, `whole shell line|["sh", "-c"|never restarted`},
		{"a whole line with a path", []string{"cat /tmp/" + secret}, 0, "whole shell line"},
		{"from Compose", []string{"CMD", "true"}, 0, "Compose"},
		{"not executable", []string{script("plain", "#!/bin/sh\n", 0o600)}, 0, "chmod +x"},
		{"CRLF", []string{script("crlf", "#!/bin/sh\r\n", 0o700)}, 0, "CRLF"},
		{"missing behind a shell", []string{"sh", "-c", "no-such-program"}, 0, "exit 127"},
		{"not executable behind a shell", []string{"sh", "-c", dir + "/plain"}, 0, "exit 126"},
		{"a variable with no shell", []string{"ls", "/${DATA_DIR}/ok"}, 0, "as written"},
		{"slow", []string{"sleep", "60"}, brief, "did not finish within 700 ms|timeoutSeconds"},
		{"a child left behind", []string{"sh", "-c", "sleep 60 >/dev/null 2>&1 &"}, 0, "child|outlived it"},
		{"a child that holds the output", []string{"sh", "-c", "sleep 60 &"}, 2 * time.Second, `child "sleep" still held its output|two minutes`},
		{"a child left at a timeout", []string{"sh", "-c", "sleep 60; true"}, 2 * time.Second, `timed out|child "sleep"|with exec`},
		{"sound", []string{"sh", "-c", "sleep 0 & wait"}, 0, ""},
		{"a plain failure", []string{"ls", "/no/such/file"}, 0, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			var execer spawn.Execer
			c := attempt(t, &probe.Exec{Command: tc.argv, Start: execer.Exec}, cmp.Or(tc.timeout, generous))
			c.Kind, c.Strays = health.Liveness, execer.Strays()
			wantHint(t, c, tc.want)
		})
	}
}
