# The kernel accepts connections for a frozen app, so this liveness probe never fails.
apiVersion: v1
kind: Pod
metadata:
  name: tcp-liveness
spec:
  containers:
    - name: app
      image: sonde-example:1
      command: [./app]
      ports:
        - name: http
          containerPort: 8080
      livenessProbe:
        tcpSocket: {port: http}
      readinessProbe:
        httpGet: {path: /readyz, port: http}
