# {"about": "It exits 3 s after SIGTERM", "args": ["--drills", "shutdown"], "cluster": {"deleted": {"exitCode": 0, "seconds": 5}}}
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
        command: [puppet, serve, -http=8080, -linger=3s]
        livenessProbe: {httpGet: {path: /livez, port: 8080}}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
