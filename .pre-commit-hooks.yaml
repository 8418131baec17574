- id: sonde-lint
  name: sonde lint
  description: Find mistakes in the probes of Kubernetes manifests.
  language: golang
  entry: sonde lint --allow-empty
  types: [yaml]
  # A chart's templates are not YAML until they are rendered.
  exclude: (^|/)templates/
  require_serial: true
