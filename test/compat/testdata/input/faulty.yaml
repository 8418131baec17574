apiVersion: v1
kind: Pod
metadata: {name: faulty}
spec:
  containers:
    - name: app
      image: app
      livenessProbe: {httpGet: {port: nope}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: patch}
spec: {replicas: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: twice}
spec:
  containers:
    - {name: app, image: app, livenessProbe: {exec: {command: []}}}
