# {"about": "It is Ready before it listens", "args": ["--drills", "rollout", "--request", "POST /job/300ms"], "cluster": [{"ok": 191, "refused": 48}, {"ok": 176, "refused": 65}, {"ok": 287, "refused": 53}]}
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
        command: [puppet, serve, -http=8080, -delay=4s, -drain]
        ports: [{name: http, containerPort: 8080}]
        lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
