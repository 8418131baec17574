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
      containers:
        - name: web
          image: shop:1
          ports:
            - name: h2c
              containerPort: 8080
          livenessProbe: &web
            httpGet:
              protocol: HTTP2
              path: /healthz?price=$(PRICE)
              port: h2c # not 8081
              httpHeaders:
                - name: Host
                  value: shop.example
            timeoutSeconds: 2
          readinessProbe: *web
          lifecycle:
            preStop:
              httpGet: {path: /drain, port: 8443, scheme: HTTPS}

        - name: cart
          image: cart:1
          startupProbe:
            tcpSocket:
              port: 9000
          readinessProbe:
            grpc:
              port: 9000
              service: shop.Cart
              mode: TLS
          livenessProbe:
            exec:
              command: [cart, ping]
