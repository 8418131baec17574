name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          # The newest patch release. go.mod names only the oldest that works.
          go-version: "1.26"
          check-latest: true
      - uses: mamba-org/setup-micromamba@v3
      # Root, for the network namespaces of the engine and the kubelet.
      - run: sudo --preserve-env env "PATH=$PATH" GOFLAGS=-buildvcs=false .ci/run
