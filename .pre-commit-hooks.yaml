- id: sonde-lint
  name: sonde lint
  description: Find mistakes in the probes of Kubernetes manifests.
  language: golang
  entry: sonde lint --allow-empty
  types: [yaml]
  # A chart's templates are not YAML until they are rendered. The other two files
  # would make Sonde render their folder, which can need Helm or the network.
  exclude: (^|/)(templates/|Chart\.yaml$|kustomization\.ya?ml$)
  require_serial: true
