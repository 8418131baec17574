# {"about": "A preStop sleep hides an abrupt exit from new connections", "args": ["--drills", "rollout", "--request", "POST /job/300ms"], "cluster": [{"ok": 329}, {"ok": 241}, {"ok": 361}]}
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
        lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
