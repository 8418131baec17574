apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    image: web:1
    ports: [{name: http, containerPort: 8080}]
    readinessProbe:
      httpGet: {port: http, path: /ready, protocol: HTTP2} # h2c
    livenessProbe:
      httpGet:
        port: metrics
        host: db.example.com
