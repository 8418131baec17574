# Probes that pass every drill, until a flag gives the app a fault.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sound
spec:
  selector:
    matchLabels: {app: sound}
  template:
    metadata:
      labels: {app: sound}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: app
          image: sonde-example:1
          command: [./app]
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
