web:
  image: sonde-visits:1 # see examples/dependency/Dockerfile
redis:
  image: redis:8-alpine
