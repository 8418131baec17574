# The image of sondelet: one static binary, and nothing else. Build that first:
#
#   CGO_ENABLED=0 GOOS=linux go build -tags grpcnotrace -trimpath -ldflags '-s -w' ./cmd/sondelet
#   docker build -t sondelet .
FROM scratch
COPY sondelet /sondelet
USER 65532:65532
ENTRYPOINT ["/sondelet"]
