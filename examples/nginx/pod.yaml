# Both probes go through nginx to its backend. That is right for one of them.
apiVersion: v1
kind: Pod
metadata:
  name: proxy
spec:
  containers:
    - name: nginx
      image: nginx:1.28
      ports:
        - name: http
          containerPort: 8080
      livenessProbe:
        httpGet: {path: /livez, port: http}
      readinessProbe:
        httpGet: {path: /readyz, port: http}
