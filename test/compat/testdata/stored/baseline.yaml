# Known findings of sonde lint, written by --write-baseline.
version: 1
findings:
  - {file: web.yaml, namespace: default, workload: Pod/web, container: app, field: livenessProbe, rule: no-startup-probe, severity: note}
  - {file: web.yaml, namespace: default, workload: Pod/web, container: app, field: livenessProbe.httpGet.host, rule: foreign-host, severity: warning}
  - {file: web.yaml, namespace: default, workload: Pod/web, container: app, field: livenessProbe.timeoutSeconds, rule: short-timeout, severity: note}
  - {file: web.yaml, namespace: default, workload: Pod/web, container: app, field: readinessProbe.httpGet.protocol, rule: dropped-field, severity: warning}
  - {file: web.yaml, namespace: default, workload: Pod/web, container: app, field: readinessProbe.timeoutSeconds, rule: short-timeout, severity: note}
