//go:build e2e

package chart_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/source"
)

const (
	startupBlock = "    {{- with .Values.startupProbe }}\n    startupProbe: {{ toJson . }}\n    {{- end }}\n"
	// livenessWith takes the handler. Its delay is a value, so there is a fix that copies nothing.
	livenessWith = "    livenessProbe:\n      %s\n      initialDelaySeconds: {{ .Values.livenessDelay }}\n"
)

func TestNothingOfThisReleaseIsWritten(t *testing.T) {
	const header = `httpGet: {port: 80, httpHeaders: [{name: Authorization, value: "Basic {{ b64enc .Values.token }}"}]}`
	for name, c := range map[string]struct {
		handler, more string
		options       source.Options
	}{
		"the release's name": {handler: `exec: {command: [cat, "/{{ .Release.Name }}.up"]}`},
		"another value":      {handler: "tcpSocket: {port: {{ .Values.port }}}"},
		"a default":          {handler: "tcpSocket: {port: {{ .Values.unset | default 81 }}}"},
		"a token from --set": {handler: header, options: source.Options{Set: []string{"token=made-up"}}},
		"a probe from another file": {
			handler: "httpGet: {{ toJson .Values.livenessGet }}", options: source.Options{Values: []string{"secrets.yaml", "dev.yaml"}},
		},
		"a probe from --set": {
			handler: "httpGet: {{ toJson .Values.livenessGet }}", options: source.Options{Set: []string{"livenessGet.path=/?key=made-up"}},
		},
		"a probe of the chart's that is equal by chance": {
			handler: "tcpSocket: {port: {{ .Values.port }}}",
			more: "    {{- if .Values.startup.enabled }}\n" +
				"    startupProbe: {tcpSocket: {port: 80}, periodSeconds: 2, failureThreshold: 16}\n    {{- end }}\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachHelm(t, func(t *testing.T) {
				const values = "livenessDelay: 1\nport: 80\ntoken: none\nstartupProbe: {}\nstartup: {enabled: false}\nlivenessGet: {port: 80, path: /}\n"
				enter(t, chart("web", startupBlock+c.more+fmt.Sprintf(livenessWith, c.handler), values)+
					"-- secrets.yaml --\nlivenessGet: {path: '/?key=made-up'}\n-- dev.yaml --\n")
				written, err := write(t, read(t, c.options, "web"), startup)
				if err != nil || !strings.Contains(written.Note, "waits 30 s") {
					t.Fatalf("got %q, %v", written.Note, err)
				}
				got := strings.Replace(content(t, written.Files[0]), "livenessDelay: 30\n", "livenessDelay: 1\n", 1)
				if got != values && got != "livenessDelay: 1\n" {
					t.Errorf("the values are\n%s", got)
				}
			})
		})
	}
}

func TestAFixThatHelmWouldNotTakeIsNotWritten(t *testing.T) {
	const schema = `{"additionalProperties": false, "properties": {"livenessProbe": {"$ref": "https://schemas.invalid/probe.json"}}}`
	eachHelm(t, func(t *testing.T) {
		for name, files := range map[string]string{
			"a schema with an outside reference": chart("web", blocks, liveness) + "-- web/values.schema.json --\n" + schema + "\n",
			"a null for a subchart's value": "-- web/Chart.yaml --\n{apiVersion: v2, name: web, version: 1.0.0}\n-- web/values.yaml --\n" +
				chart("web/charts/sub", blocks, liveness+"startupProbe: {tcpSocket: {port: 80}}\n"),
		} {
			enter(t, files)
			written, err := write(t, read(t, source.Options{}, "web"), startup)
			if got := content(t, "web/values.yaml"); strings.Contains(got, "startupProbe") {
				t.Errorf("%s: %q, %v\n%s", name, written.Note, err, got)
			}
		}
	})
}

func TestAChangeBesideARandomLineIsSeen(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", fixedLiveness+"      timeoutSeconds: {{ .Values.timeout }}\n", "timeout: 1\n")+`-- web/templates/secret.yaml --
apiVersion: v1
kind: Secret
metadata: {name: conf}
data: {app.ini: {{ printf "key=%s\ntimeout=%v\n" (randAlpha 16) .Values.timeout | b64enc }}}
`)
		if _, err := write(t, read(t, source.Options{}, "web"), timeout); err == nil || !strings.Contains(err.Error(), "of Secret conf") {
			t.Errorf("got %v", err)
		}
	})
}
