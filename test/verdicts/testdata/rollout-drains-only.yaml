# {"about": "It drains, but stops listening while the Service still sends to it", "args": ["--drills", "rollout", "--request", "POST /job/300ms"], "cluster": [{"cut": 1, "ok": 212, "refused": 10}, {"ok": 147, "refused": 5}, {"ok": 142, "refused": 12}]}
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
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
