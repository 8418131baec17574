version: 1
inputs: [chart, deploy/worker.yaml]
values: [ci/values.yaml]
set: {image.tag: 1.10}
release: shop
render: true
exclude: [vendor, "**/*.tpl.yaml"]
with: [migrate]
without: cache
dependency: {db: "localhost:5432"}
compose: compose.yaml
image: app=shop:1.10
skip: [istio-proxy]
env: &env
  LOG_LEVEL: debug
  VERSION: 1.10
  MODE: off
  EMPTY: ""
env-file: ci.env
feature-gates: {GRPCContainerProbeTLS: false}
volume: [data=testdata, cache=]
network: shop_default
add-host: {db: host-gateway}
lint:
  fail-on: warning
  notes: yes
  baseline: baseline.json
  kube-version: 1.30
  allow-empty: false
  rules: {slow-recovery: error, undeclared-port: off}
  forbid-ignoring-errors: true
  exceptions:
    - rules: [foreign-host]
      path: legacy/**
      namespace: shop
      workload: Deployment/web
      container: app
      reason: It probes the load balancer.
      expires: 2027-03-01
test:
  drills: [start, hang]
  starts: 2
  jobs: 2
  request: [GET /api/orders, "POST /cart"]
  clients: 2
  keep-alive: true
  header: ['Host: shop.example']
  fault: [db=down, db=slow:2s]
  watch: 30s
  endpoint-lag: 0s
  start-limit: 1m30s
  load-for: 5s
  hang-for: 50s
  outage-for: 50s
  recover-limit: 20s
  shutdown-limit: 1m
  junit: sonde.xml
  html: out/sonde.html
workloads:
  web:
    command: [./server, --port, 8080, ""]
    container: app
    local: true
    port: {80: 8080}
    env:
      <<: *env
      MODE: web
    test:
      build: go build -o server .
      load: hey -z 10s http://$SONDE_POD_ADDR/
      outage-begin: docker pause db
      outage-end: docker unpause db
  StatefulSet/worker:
