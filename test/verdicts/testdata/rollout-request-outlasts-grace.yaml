# {"about": "A request outlasts the grace period", "args": ["--drills", "rollout", "--request", "POST /job/12s"], "cluster": [{"cut": 81, "ok": 201}, {"cut": 113, "ok": 282}, {"cut": 128, "ok": 314}]}
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 7
      containers:
      - name: app
        image: puppet:1
        command: [puppet, serve, -http=8080, -drain]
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
