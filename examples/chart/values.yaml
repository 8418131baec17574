image: sonde-example:1
# The app needs 5 s to start, and its liveness probe is sure to give it only 2 s.
command: [./app, -start-after=5s]

startupProbe: {}
livenessProbe:
  httpGet: {path: /livez, port: http}
  periodSeconds: 1
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 1
lifecycle: {}
