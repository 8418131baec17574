apiVersion: v1
kind: Pod
metadata: {name: slow}
spec:
  containers:
    - name: app
      image: app
      command: [puppet, serve, -http, "8080", -delay, 3s]
      startupProbe: {httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 2}
