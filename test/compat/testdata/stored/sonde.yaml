version: 1
inputs: [web.yaml]
env: {LOG_LEVEL: debug}
lint:
  fail-on: warning
  baseline: baseline.yaml
  kube-version: "1.37"
  exceptions:
  - {rules: [unknown-port], workload: Pod/web, reason: It shows that exceptions apply.}
test: {starts: 1, drills: [start], request: [GET /], keep-alive: true}
workloads:
  web: {image: "web:ci", test: {watch: 5s}}
