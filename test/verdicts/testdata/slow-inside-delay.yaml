# {"about": "It is slow only before the first probe", "args": ["--drills", "start,latency,hang"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}, "frozen": {"restarts": 1, "readyAtEnd": true, "turnedUnready": true}}}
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
        command: [puppet, app, -slow=0s-4s]
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 5, initialDelaySeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 5, initialDelaySeconds: 10}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
