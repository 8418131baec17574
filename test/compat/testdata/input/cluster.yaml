apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web}
spec:
  containers:
  - {name: app, image: web, readinessProbe: {httpGet: {port: 8080}}}
status:
  phase: Running
  containerStatuses:
  - {name: app, started: true, state: {running: {startedAt: "2030-01-01T12:00:00Z"}}}
---
apiVersion: v1
kind: Event
reason: Unhealthy
message: 'Readiness probe failed: Get "http://10.0.0.1:8080/": context deadline exceeded'
count: 60
firstTimestamp: "2030-01-01T12:00:10Z"
lastTimestamp: "2030-01-01T12:10:00Z"
involvedObject: {apiVersion: v1, kind: Pod, namespace: shop, name: web, fieldPath: "spec.containers{app}"}
