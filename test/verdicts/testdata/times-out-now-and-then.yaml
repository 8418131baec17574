# {"about": "Every third attempt refreshes a cache, and times out", "args": ["--drills", "start,latency"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false, "timeouts": 5}}}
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
        command: [puppet, app, -cache=12s, -refresh=1500ms]
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
