#!/usr/bin/env bash
# The body of the GitHub Action in ../action.yml, which describes the variables.
set -uo pipefail

manifests=() arguments=()
while read -r line; do [[ -z $line ]] || manifests+=("$line"); done <<<"${MANIFESTS:?name the manifests}"
while read -r line; do [[ -z $line ]] || arguments+=("$line"); done <<<"$TEST_ARGS"

# A misspelt switch must not turn the checks off.
case "$LINT $TEST" in
  "true true" | "true false" | "false true") ;;
  *) echo "::error::lint and test must each be true or false, and not both false"; exit 2 ;;
esac

status=0
if [[ $LINT == true ]]; then
  sonde lint -o github --fail-on "$FAIL_ON" "${manifests[@]}" || status=$?
fi
if [[ $TEST == true ]]; then
  # The report quotes the app, whose text the runner must not take for commands.
  token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  echo "::stop-commands::$token"
  sonde test "${manifests[@]}" ${arguments[@]+"${arguments[@]}"} || status=$?
  echo "::$token::"
fi
exit $status
