# From the repository's root:
#   CGO_ENABLED=0 go build ./examples/app
#   docker build -t sonde-example:1 -f examples/app/Dockerfile .
FROM scratch
COPY app /app
ENTRYPOINT ["/app"]
