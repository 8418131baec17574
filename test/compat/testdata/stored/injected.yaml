apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  initContainers:
  - name: sonde-relay
    image: sondelet:1
    args:
    - relay
    restartPolicy: Always
    env:
    - name: SONDE_PROBERS
      value: '{"/app-health/app/readyz":{"httpGet":{"path":"/ready","port":8080,"protocol":"HTTP2"},"timeoutSeconds":1}}'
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
      value: '{"version":1,"portNames":{"/app-health/app/readyz":"http"}}'
    ports:
    - name: sonde-relay
      containerPort: 15099
    livenessProbe:
      httpGet:
        path: /livez
        port: 15099
      initialDelaySeconds: 600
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
    image: web:1
    ports: [{name: http, containerPort: 8080}]
    readinessProbe:
      httpGet: {port: 15099, path: /app-health/app/readyz} # h2c
    livenessProbe:
      httpGet:
        port: metrics
        host: db.example.com
