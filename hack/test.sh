#!/usr/bin/env bash
# Like `cargo test --workspace`, but runs the suites side by side, since most of them mostly wait.
# Arguments go to every suite.
#   TEST_SUITES    how many suites run at once
#   TEST_THREADS   how many tests of one suite run at once
set -euo pipefail
cd "$(dirname "$0")/.."
SLOWEST_FIRST=(traffic reliability behaviour install)

export RESULTS THREADS=${TEST_THREADS:-4}
RESULTS=$(mktemp -d)
trap 'rm -rf "$RESULTS"' EXIT

# Prints a suite's output in one piece when it ends.
run_suite() { # NAME COMMAND...
  local log verdict=passed start=$SECONDS
  log=$(mktemp -p "$RESULTS")
  "${@:2}" >"$log" 2>&1 </dev/null || { verdict=failed && echo "$1" >>"$RESULTS/failed"; }
  flock "$RESULTS" cat <(printf '\n== %s %s after %d s\n' "$1" $verdict $((SECONDS - start))) "$log"
}

run_executable() { # ARGUMENT... "EXECUTABLE<tab>PACKAGE_FOLDER"
  local executable package name
  IFS=$'\t' read -r executable package <<<"${!#}"
  name=${executable##*/}
  cd "$package" &&
    run_suite "${package##*/}: ${name%-*}" "$executable" --test-threads="$THREADS" "${@:1:$#-1}"
}
export -f run_suite run_executable

cargo test --workspace --locked --no-run --message-format=json-render-diagnostics |
  sed -n '/"profile":{[^}]*"test":true}/s|.*"manifest_path":"\([^"]*\)/Cargo.toml".*"executable":"\([^"]*\)".*|\2\t\1|p' \
    >"$RESULTS/suites"
[[ -s $RESULTS/suites ]] || { echo "cargo named no test suite" >&2; exit 1; }

for name in "${SLOWEST_FIRST[@]}" '[^/]*'; do
  grep "/deps/$name-" "$RESULTS/suites" | sort || true
done | awk '!seen[$0]++' |
  xargs -d '\n' -n 1 -P "${TEST_SUITES:-3}" bash -c 'run_executable "$@"' suite "$@"
run_suite "examples in comments" cargo test --workspace --locked --doc -- "$@"

[[ ! -e $RESULTS/failed ]] || { printf '\nFailed suites:\n%s\n' "$(<"$RESULTS/failed")"; exit 1; }
printf '\nEvery suite passed.\n'
