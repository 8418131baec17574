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
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      # Root, for the network namespaces of the engine and the kubelet.
      - run: sudo --preserve-env env "PATH=$PATH" GOFLAGS=-buildvcs=false .ci/run
