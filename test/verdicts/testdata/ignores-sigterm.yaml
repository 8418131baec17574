# {"about": "It does not exit on SIGTERM", "args": ["--drills", "shutdown"], "cluster": {"deleted": {"exitCode": 137, "seconds": 9}}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 8
      containers:
      - name: app
        image: puppet:1
        command: [puppet, serve, -http=8080, -ignore-term]
        livenessProbe: {httpGet: {path: /livez, port: 8080}}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
