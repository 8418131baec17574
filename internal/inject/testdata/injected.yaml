# The shop's front end.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      initContainers:
        - name: sonde-relay
          image: sondelet:1
          args:
            - relay
          restartPolicy: Always
          env:
            - name: SONDE_PROBERS
              value: '{"/app-health/cart/readyz":{"grpc":{"port":9000,"service":"shop.Cart","mode":"TLS"},"timeoutSeconds":1},"/app-health/cart/startupz":{"tcpSocket":{"port":9000},"timeoutSeconds":1},"/app-health/web/livez":{"httpGet":{"path":"/healthz?price=$$(PRICE)","port":8080,"httpHeaders":[{"name":"Host","value":"shop.example"}],"protocol":"HTTP2"},"timeoutSeconds":2},"/app-health/web/readyz":{"httpGet":{"path":"/healthz?price=$$(PRICE)","port":8080,"httpHeaders":[{"name":"Host","value":"shop.example"}],"protocol":"HTTP2"},"timeoutSeconds":2},"/app-lifecycle/web/prestopz":{"httpGet":{"path":"/drain","port":8443,"scheme":"HTTPS"}}}'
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
              value: '{"version":1,"portNames":{"/app-health/web/livez":"h2c","/app-health/web/readyz":"h2c"},"spellings":{"/app-health/web/livez":"livenessProbe: &web\n            httpGet:\n              protocol: HTTP2\n              path: /healthz?price=$$(PRICE)\n              port: h2c # not 8081\n              httpHeaders:\n                - name: Host\n                  value: shop.example\n            timeoutSeconds: 2","/app-health/web/readyz":"readinessProbe: *web"}}'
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
        - name: web
          image: shop:1
          ports:
            - name: h2c
              containerPort: 8080
          livenessProbe: &web
            httpGet:
              path: /app-health/web/livez
              port: 15099 # not 8081
              httpHeaders:
                - name: Host
                  value: shop.example
            timeoutSeconds: 2
          readinessProbe:
            httpGet:
              path: "/app-health/web/readyz"
              port: 15099
              httpHeaders:
                - name: Host
                  value: shop.example
            timeoutSeconds: 2
          lifecycle:
            preStop:
              httpGet: {path: /app-lifecycle/web/prestopz, port: 15099, scheme: HTTP}

        - name: cart
          image: cart:1
          startupProbe:
            httpGet:
              path: /app-health/cart/startupz
              port: 15099
          readinessProbe:
            httpGet:
              path: /app-health/cart/readyz
              port: 15099
          livenessProbe:
            exec:
              command: [cart, ping]
