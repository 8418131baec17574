apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    image: web:1
    ports:
    - name: http
      containerPort: ${PORT}
    livenessProbe:
      httpGet:
        port: http
        protocol: HTTP2
