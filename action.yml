name: Sonde
description: Lint the probes of Kubernetes manifests, and rehearse them against the real app.
inputs:
  manifests:
    description: Files and folders to read, one to a line.
    required: true
  lint:
    description: Run sonde lint, and annotate the pull request.
    default: "true"
  fail-on:
    description: The least severity that fails the lint (error, warning or note).
    default: error
  test:
    description: Run sonde test. It runs the images, unless test-args says otherwise.
    default: "false"
  test-args:
    description: Further arguments for sonde test, one to a line.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with:
        go-version-file: ${{ github.action_path }}/go.mod
        cache: false
    - name: Build Sonde
      shell: bash
      run: |
        GOBIN="$RUNNER_TEMP/sonde" go -C "$GITHUB_ACTION_PATH" install ./cmd/sonde
        echo "$RUNNER_TEMP/sonde" >>"$GITHUB_PATH"
    - name: Run Sonde
      shell: bash
      # Inputs go through the environment, so that none is read as shell code.
      env:
        MANIFESTS: ${{ inputs.manifests }}
        LINT: ${{ inputs.lint }}
        FAIL_ON: ${{ inputs.fail-on }}
        TEST: ${{ inputs.test }}
        TEST_ARGS: ${{ inputs.test-args }}
      run: bash "$GITHUB_ACTION_PATH/.github/action.sh"
