# {"about": "Its rate limit is far above the kubelet's rate", "args": ["--drills", "start,latency,hang"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}, "frozen": {"restarts": 1, "readyAtEnd": true, "turnedUnready": true}}}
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
        command: [puppet, app, -rate-limit=10]
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 5}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
