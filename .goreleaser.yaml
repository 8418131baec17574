version: 2
project_name: sonde

before:
  hooks:
    - sh -c 'mkdir -p completions && for shell in bash zsh fish; do go run ./cmd/sonde completion $shell >completions/sonde.$shell; done'
    # The agent that sonde runs in a container engine. The tag prebuiltagent embeds it.
    - sh -c 'cd internal/node/agent && for arch in amd64 arm64; do CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-s -w" -o prebuilt/$arch ./server/main && gzip -9nf prebuilt/$arch || exit; done'

builds:
  - &build
    id: sonde
    main: ./cmd/sonde
    binary: sonde
    env: [CGO_ENABLED=0]
    # grpcnotrace drops gRPC's debug pages, whose templates keep the linker from dropping unused code.
    tags: [grpcnotrace, prebuiltagent]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/sonde/sonde/internal/cli.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
  - <<: *build
    id: sondelet
    main: ./cmd/sondelet
    binary: sondelet
    targets: [linux_amd64, linux_arm64]

archives:
  - id: sonde
    ids: [sonde]
    files: [LICENSE, README.md, completions/*]
    format_overrides:
      - goos: windows
        formats: [zip]
  - id: sondelet
    ids: [sondelet]
    name_template: "sondelet_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE]

nfpms:
  - ids: [sonde, sondelet]
    formats: [deb]
    section: devel
    maintainer: The Sonde maintainers
    homepage: https://github.com/sonde/sonde
    license: Apache-2.0
    description: Run Kubernetes probes with the kubelet's verdicts, without a cluster
    contents:
      - {src: sonde, dst: /usr/bin/kubectl-sonde, type: symlink}
      - {src: LICENSE, dst: /usr/share/doc/sonde/copyright}
      - {src: completions/sonde.bash, dst: /usr/share/bash-completion/completions/sonde}
      - {src: completions/sonde.zsh, dst: /usr/share/zsh/vendor-completions/_sonde}
      - {src: completions/sonde.fish, dst: /usr/share/fish/vendor_completions.d/sonde.fish}
