# {"about": "The preStop program is not in the image", "args": ["--drills", "rollout", "--request", "POST /job/300ms"], "cluster": [{"cut": 1, "ok": 185, "refused": 15}, {"ok": 244, "refused": 17}, {"ok": 124, "refused": 11}]}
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
        command: [puppet, serve, -http=8080, -drain]
        ports: [{name: http, containerPort: 8080}]
        readinessProbe: {httpGet: {path: /job/0s, port: http}, periodSeconds: 1}
        lifecycle: {preStop: {exec: {command: [/usr/bin/snooze, '5']}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
