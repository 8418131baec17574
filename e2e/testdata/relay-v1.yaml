# What the first release wrote. Never change it: people keep such files.
apiVersion: v1
kind: Pod
metadata:
  name: first-release
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
  - name: sonde-relay
    image: sondelet:1
    args:
    - relay
    restartPolicy: Always
    env:
    - name: SONDE_PROBERS
      value: '{"/app-health/app/readyz":{"httpGet":{"port":8080,"protocol":"HTTP2"},"timeoutSeconds":1},"/app-health/app/startupz":{"grpc":{"port":9000,"service":null,"mode":"TLS"},"timeoutSeconds":1}}'
    - name: INSTANCE_IP
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    - name: POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: POD_NAMESPACE
      valueFrom:
        fieldRef:
          fieldPath: metadata.namespace
    - name: POD_UID
      valueFrom:
        fieldRef:
          fieldPath: metadata.uid
    - name: SONDE_UNDO
      value: '{"version":1,"portNames":{"/app-health/app/readyz":"web"}}'
    ports:
    - name: sonde-relay
      containerPort: 15099
    startupProbe:
      httpGet:
        path: /livez
        port: 15099
      periodSeconds: 1
      failureThreshold: 60
    livenessProbe:
      httpGet:
        path: /livez
        port: 15099
      timeoutSeconds: 5
    resources:
      requests:
        cpu: 10m
        memory: 16Mi
    securityContext:
      capabilities:
        drop:
        - ALL
      runAsUser: 65532
      runAsGroup: 65532
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      seccompProfile:
        type: RuntimeDefault
  containers:
  - name: app
    image: puppet:1
    args: [serve, -h2c, "8080", -grpcs, "9000"]
    ports: [{name: web, containerPort: 8080}]
    startupProbe: {httpGet: {path: /app-health/app/startupz, port: 15099}, periodSeconds: 1, failureThreshold: 120}
    readinessProbe: {httpGet: {path: /app-health/app/readyz, port: 15099}, periodSeconds: 1}
