# {"about": "A stale heartbeat shows a hang, after 15 s", "args": ["--drills", "start,latency,hang"], "cluster": {"alone": {"restarts": 0, "readyAtEnd": true, "turnedUnready": false}, "frozen": {"restarts": 1, "readyAtEnd": true, "turnedUnready": false}}}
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
        command: [puppet, app, -heartbeat=/tmp/beat]
        livenessProbe: {exec: {command: [puppet, fresh, /tmp/beat, 15s]}, periodSeconds: 5, timeoutSeconds: 3, initialDelaySeconds: 2}
