# The app starts, turns ready, and goes bad after 4 s, so liveness restarts it.
apiVersion: v1
kind: Pod
metadata:
  name: restart
spec:
  containers:
    - name: app
      image: sonde-example:1
      command: [./app, -sour-after=4s]
      ports:
        - name: http
          containerPort: 8080
      startupProbe:
        httpGet: {path: /livez, port: http}
        periodSeconds: 1
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /livez, port: http}
        periodSeconds: 1
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 2
