apiVersion: v1
kind: Pod
metadata: {name: crash}
spec:
  containers:
    - name: app
      image: app
      command: [puppet, exec, -echo, bye, -code, "3"]
      livenessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
