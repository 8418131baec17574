# {"about": "The heartbeat stops while the database is away", "args": ["--drills", "start,latency,hang,outage"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}, "frozen": {"restarts": 1, "readyAtEnd": true, "turnedUnready": false}, "down": {"restarts": 1, "readyAtEnd": true, "turnedUnready": false}, "hung": {"restarts": 1, "readyAtEnd": true, "turnedUnready": false}, "cold": {"restarts": 1, "readyAtEnd": true, "turnedUnready": false}}}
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
        command: [puppet, app, -heartbeat=/tmp/beat, -live-db]
        env: [{name: DB, value: 'db:5432'}]
        livenessProbe: {exec: {command: [puppet, fresh, /tmp/beat, 15s]}, periodSeconds: 5, timeoutSeconds: 3, initialDelaySeconds: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers:
      - name: store
        image: puppet:1
        command: [puppet, serve, -http=15432]
        readinessProbe: {tcpSocket: {port: 15432}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: store}
  ports: [{port: 5432, targetPort: 15432}]
