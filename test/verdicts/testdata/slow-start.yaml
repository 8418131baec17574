# {"about": "It needs 10 s to start, and liveness allows 4 to 6 s", "args": ["--drills", "start"], "cluster": {"alone": {"restarts": 4, "readyAtEnd": false, "turnedUnready": false, "timeouts": 0}}}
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
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 2}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
