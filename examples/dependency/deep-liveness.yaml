# Liveness asks the store too, so an outage of the store restarts every pod of web.
#
#   go build -o visits ./examples/dependency
#   sonde test examples/dependency/deep-liveness.yaml --local --workload web --with store
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 10
      containers:
        - name: web
          image: sonde-visits:1
          command: [./visits, web]
          env:
            - name: STORE_URL
              value: http://store:7000
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store
spec:
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      containers:
        - name: store
          image: sonde-visits:1
          command: [./visits, store]
          ports:
            - name: http
              containerPort: 7070
          readinessProbe:
            httpGet: {path: /ping, port: http}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector: {app: store}
  ports:
    - {port: 7000, targetPort: http}
