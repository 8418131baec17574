# {"about": "It exits on SIGTERM with requests in flight", "args": ["--drills", "rollout", "--request", "POST /job/300ms"], "cluster": [{"cut": 6, "ok": 206, "refused": 10, "timeout": 4}, {"cut": 7, "ok": 162, "refused": 9, "timeout": 2}, {"cut": 7, "ok": 139, "refused": 12, "timeout": 5}]}
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: app
        image: puppet:1
        command: [puppet, serve, -http=8080]
        ports: [{name: http, containerPort: 8080}]
        readinessProbe: {httpGet: {path: /job/0s, port: http}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
