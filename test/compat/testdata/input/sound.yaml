apiVersion: v1
kind: Pod
metadata: {name: sound}
spec:
  containers:
    - name: app
      image: app
      command: [puppet, serve, -http, "8080"]
      startupProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 2, failureThreshold: 30}
      livenessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 2}
      readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 2}
