# From the repository's root:
#   CGO_ENABLED=0 go build -o visits ./examples/dependency
#   docker build -t sonde-visits:1 -f examples/dependency/Dockerfile .
#   sonde test examples/dependency/sound.yaml --workload web
FROM scratch
COPY visits /visits
