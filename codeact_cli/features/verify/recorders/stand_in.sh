#!/bin/bash
# This stands first on the PATH as go, cargo, ctest and node, and has their tests' results recorded.
name=${0##*/} here=${0%/*}
for real in $(type -ap "$name") ""; do [[ $real == "$here"/* ]] || break; done
[[ $real ]] || { echo "$name: command not found" >&2; exit 127; }
record=$CODEACT_RESULTS/$$.$name
[[ $CODEACT_IS_RECORDED ]] && exec "$real" "$@" # A test has started this one.
set -o pipefail

case "$name $* " in
"go test "*)
  shift
  for word; do
    shift
    if [[ $word == ./... && $CODEACT_ONLY ]]; then
      while read -r file; do set -- "$@" "${file%/*}"; done <<<"$CODEACT_ONLY"
    else
      set -- "$@" "$word"
    fi
  done
  CODEACT_IS_RECORDED=1 "$real" test -json -count=1 "$@" 2>&1 | tee "$record"
  ;;
"cargo test "*)
  shift
  # The dependencies that are built already are taken over, and the project's own code is not.
  if [[ -d $CODEACT_PROJECT/target && ! -e $CARGO_TARGET_DIR ]]; then
    mkdir -p "$CARGO_TARGET_DIR"
    tar -C "$CODEACT_PROJECT/target" --format=posix --exclude=incremental -c . |
      tar -C "$CARGO_TARGET_DIR" -x
    find -H /workspace -name '*.rs' -exec touch -c {} + 2>/dev/null
  fi
  for word; do shift; [[ $word =~ ^(-q|--quiet|--no-fail-fast)$ ]] || set -- "$@" "$word"; done
  CODEACT_IS_RECORDED=1 CARGO_TERM_COLOR=never "$real" test --no-fail-fast "$@" 2>&1 | tee "$record"
  ;;
ctest\ *)
  CODEACT_IS_RECORDED=1 exec "$real" --output-junit "$record" "$@"
  ;;
node\ --test\ * | node\ *\ --test\ *)
  kept=()
  while (($#)); do
    case $1 in
    --test-reporter | --test-reporter-destination) shift ;;
    --test-reporter*) ;;
    *) kept+=("$1") ;;
    esac
    shift
  done
  CODEACT_IS_RECORDED=1 exec "$real" --test-reporter=spec --test-reporter-destination=stdout \
    --test-reporter="$here/../reporter.mjs" --test-reporter-destination="$record" "${kept[@]}"
  ;;
*)
  exec "$real" "$@"
  ;;
esac
