#!/usr/bin/env bash
# The body of the GitHub Action in ../action.yml, which describes the variables.
set -uo pipefail

# A misspelt value must not turn the checks off.
case "$LINT $TEST" in
  "true true" | "true false" | "false true") ;;
  *) echo "::error::lint and test must each be true or false, and not both false"; exit 2 ;;
esac

# add PREFIX LINES adds each line that is not empty to the arguments.
add() {
  local line
  while read -r line; do [[ -z $line ]] || arguments+=("$1$line"); done <<<"$2"
}

# summarize TITLE CODE adds a command's result and its report to the job summary.
summarize() {
  local results=("passed" "failed" "could not judge")
  {
    printf '### %s: %s\n\n' "$1" "${results[$2]:-was stopped}"
    # Indented lines are code in Markdown, so the app's text cannot become a link or an image.
    # GitHub drops a summary of more than 1 MiB.
    tr -d '\r' <"$report" | sed 's/^/    /' | head -c 400000
    printf '\n\n'
  } >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
}

report=$(mktemp)
trap 'rm -f "$report"' EXIT
arguments=()
add --config= "${CONFIG-}"
add --values= "${VALUES-}"
add --set= "${SET-}"
add "" "${MANIFESTS-}"

status=0
if [[ $LINT == true ]]; then
  lint=(sonde lint ${FAIL_ON:+"--fail-on=$FAIL_ON"} ${arguments[@]+"${arguments[@]}"})
  "${lint[@]}" -o github || status=$?
  "${lint[@]}" >"$report" 2>&1
  summarize "sonde lint" $status
fi
if [[ $TEST == true ]]; then
  add --context= "${CONTEXT-}"
  add "" "${TEST_ARGS-}"
  # The report quotes the app, and the runner must not take that text for its own commands.
  token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  echo "::stop-commands::$token"
  table=$(mktemp)
  GITHUB_STEP_SUMMARY=$table sonde test -o github ${arguments[@]+"${arguments[@]}"} 2>&1 >"$report" | tee "$table.log"
  code=${PIPESTATUS[0]}
  grep -v '^::error ' "$report"
  echo "::$token::"
  grep '^::error ' "$report"
  # Without a table, Sonde stopped before any drill, and its error is all that there is to show.
  if [[ -s $table ]]; then : >"$report"; else tail -n 30 "$table.log" >"$report"; fi
  summarize "sonde test" "$code"
  cat "$table" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
  rm -f "$table" "$table.log"
  ((code == 0)) || status=$code
fi
exit "$status"
