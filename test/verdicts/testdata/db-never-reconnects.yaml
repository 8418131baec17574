# {"about": "It stays broken after an outage", "args": ["--drills", "start,latency,hang,outage"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}, "frozen": {"restarts": 1, "readyAtEnd": true, "turnedUnready": true}, "down": {"restarts": 0, "readyAtEnd": false, "turnedUnready": true}, "hung": {"restarts": 0, "readyAtEnd": false, "turnedUnready": true}, "cold": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}}}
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
        command: [puppet, app, -no-reconnect]
        env: [{name: DB, value: 'db:5432'}]
        livenessProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 5}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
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
