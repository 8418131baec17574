//go:build e2e

package e2e

import (
	"regexp"
	"testing"
)

// BusyBox's httpd has a static front page, and a health script that asks the database.
const appWithoutProbes = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: init-web:1
          env: [{name: DB, value: "http://db:5432/"}]
          command:
            - sh
            - -c
            - |
              mkdir /tmp/cgi-bin && cd /tmp && echo shop >index.html
              echo '#!/bin/sh
              wget -qO /dev/null $DB && printf "HTTP/1.0 200 OK\r\n\r\nup" || printf "HTTP/1.0 503 Down\r\n\r\n"' >cgi-bin/health
              chmod +x cgi-bin/health
              trap 'kill $!; wait; exit' TERM
              httpd -f -p 8080 & wait
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  containers: [{name: db, image: "puppet:1", args: [serve, -http, "5432"], readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 1}}]
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{port: 5432}]}}
`

func TestInitKeepsADependencyOutOfLiveness(t *testing.T) {
	t.Parallel()
	e := theEngine(t)
	e.loadImage(t, "init-web:1", puppetBinary(t), "EXPOSE 8080", "HEALTHCHECK CMD wget -qO- http://localhost:8080/cgi-bin/health || exit 1")
	p := start(t, e.out(sonde(t, "init", "--drills", "shutdown", tempFile(t, "app.yaml", appWithoutProbes))))
	p.wantExit(0)
	for _, want := range []string{
		`# Not GET /cgi-bin/health on port 8080: that failed without db.\s+# It still passed without db.\s+livenessProbe:\s+httpGet:\s+path: /\s`,
		`# From the image's HEALTHCHECK.*\s+# It failed without db.*\s+readinessProbe:\s+httpGet:\s+path: /cgi-bin/health\s`,
	} {
		if !regexp.MustCompile(want).MatchString(p.stdout.String()) {
			t.Errorf("the manifest does not match %s", want)
		}
	}
}
