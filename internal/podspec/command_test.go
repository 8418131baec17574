package podspec_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/podspec"
)

func command(line string) []string {
	if script, ok := strings.CutPrefix(line, "sh: "); ok {
		return []string{"/bin/bash", "-ec", script}
	}
	return strings.Fields(line)
}

func TestOnlyLooks(t *testing.T) {
	for line, want := range map[string]bool{
		"cat /tmp/healthy":                      true,
		"/usr/bin/pgrep -f celery":              true,
		"sh: ps aux | grep -q '[w]orker'":       true,
		"sh: kill -0 $(cat /run/app.pid)":       true,
		"sh: [ -f /tmp/ok ] || exit 1":          true,
		"/health.sh":                            false,
		"sh /health.sh":                         false,
		"sh: $CHECK":                            false,
		"sh: test $(find /beat -mmin -6)":       false,
		"sh: test $((EPOCHSECONDS - t)) -lt 9":  false,
		"sh: cat </dev/tcp/localhost/80":        false,
		"sh: pgrep redis && redis-cli ping":     false,
		"sh: [ $(date +%s) -lt $(cat /beat) ] ": false,
	} {
		if got := podspec.OnlyLooks(command(line)); got != want {
			t.Errorf("%s: %t", line, got)
		}
	}
}

func TestHeartbeatAge(t *testing.T) {
	for line, want := range map[string]time.Duration{
		"sh: test $(( $(date +%s) - $(stat -c %Y /tmp/beat) )) -lt 120":                     2 * time.Minute,
		"sh: find /tmp/beat -mmin -3 | grep .":                                              3 * time.Minute,
		"sh: python -c 'import os,time; exit(time.time() - os.path.getmtime(\"/b\") > 90)'": 90 * time.Second,
		"/app check --within 4m":                                                            4 * time.Minute,
		"sh: curl -s -w '%{http_code}' localhost:80 | grep 200":                             0,
		"sh: find /tmp/beat -mmin -60 | grep .":                                             0,
	} {
		if got := podspec.HeartbeatAge(command(line)); got != want {
			t.Errorf("%s: %v, want %v", line, got, want)
		}
	}
}
