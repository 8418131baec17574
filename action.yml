name: Sonde
description: Lint the probes of Kubernetes manifests, and rehearse them against the real app.
inputs:
  manifests:
    description: Files, folders, charts and kustomizations to read, one to a line. Without it, sonde.yaml names them.
    default: ""
  config:
    description: A sonde.yaml to use, also when manifests is given.
    default: ""
  values:
    description: Values files for a chart, one to a line.
    default: ""
  set:
    description: Values for a chart, as KEY=VALUE, one to a line.
    default: ""
  lint:
    description: Run sonde lint, and annotate the pull request.
    default: "true"
  fail-on:
    description: The least severity that fails the lint (error, warning, note or never). Without it, that of sonde.yaml, or else error.
    default: ""
  test:
    description: Run sonde test. It runs the images, unless test-args says otherwise.
    default: "false"
  context:
    description: The kubeconfig's context of a cluster in which sonde test installs the app, such as kind-ci. Without it, the images run on Docker.
    default: ""
  test-args:
    description: Further arguments for sonde test, one to a line.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v7
      with:
        # The newest patch release. go.mod names only the oldest that works.
        go-version: "1.26"
        check-latest: true
        cache: false
    - name: Build Sonde
      shell: bash
      run: |
        CGO_ENABLED=0 GOBIN="$RUNNER_TEMP/sonde" go -C "$GITHUB_ACTION_PATH" install ./cmd/sonde
        echo "$RUNNER_TEMP/sonde" >>"$GITHUB_PATH"
    - name: Run Sonde
      shell: bash
      # Inputs go through the environment, so that none is read as shell code.
      env:
        MANIFESTS: ${{ inputs.manifests }}
        CONFIG: ${{ inputs.config }}
        VALUES: ${{ inputs.values }}
        SET: ${{ inputs.set }}
        LINT: ${{ inputs.lint }}
        FAIL_ON: ${{ inputs.fail-on }}
        TEST: ${{ inputs.test }}
        CONTEXT: ${{ inputs.context }}
        TEST_ARGS: ${{ inputs.test-args }}
      run: bash "$GITHUB_ACTION_PATH/.github/action.sh"
