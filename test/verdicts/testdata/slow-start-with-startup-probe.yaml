# {"about": "A startup probe covers a start of 10 s", "args": ["--drills", "start"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false, "timeouts": 0}}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 3
      containers:
      - name: app
        image: puppet:1
        command: [puppet, app, -delay=10s]
        startupProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 2, failureThreshold: 15}
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 2}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
