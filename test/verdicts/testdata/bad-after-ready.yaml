# {"about": "Liveness fails for a while, soon after Ready", "args": ["--drills", "start,latency,hang"], "cluster": {"alone": {"restarts": 4, "readyAtEnd": false, "turnedUnready": true}}}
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
        command: [puppet, app, -bad=3s-14s]
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 2}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
