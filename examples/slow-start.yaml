# The app needs 5 s to start, and its liveness probe is sure to give it only 2 s.
apiVersion: v1
kind: Pod
metadata:
  name: slow-start
spec:
  containers:
    - name: app
      image: sonde-example:1
      command: [./app, -start-after=5s]
      ports:
        - name: http
          containerPort: 8080
      livenessProbe:
        httpGet: {path: /livez, port: http}
        periodSeconds: 1
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 1
