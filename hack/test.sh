#!/usr/bin/env bash
# Like `cargo test --workspace`, but runs the suites side by side, since most of them mostly wait.
# It ends with the tests that were skipped. Arguments go to every suite, except a first --quick, which
# leaves out each test that asks the lab for a cluster, and gives each simulation one seed, one variant and a smaller size.
#   TEST_SUITES    how many suites run at once, beside the simulation
#   TEST_THREADS   how many tests of one suite run at once
set -euo pipefail
cd "$(dirname "$0")/.."
SLOWEST_FIRST=(traffic reliability behaviour compatibility packed install)

export RESULTS QUICK='' THREADS=${TEST_THREADS:-4}
if [[ ${1-} == --quick ]]; then
  QUICK=1 SLOWEST_FIRST=(install diagnose contract)
  export SEEDS=${SEEDS:-0} SMALL=1
  shift
fi
RESULTS=$(mktemp -d)
trap 'rm -rf "$RESULTS"' EXIT
touch "$RESULTS"/{passed,skipped,left-out}

# The lab ends a test that it leaves out with an error, so the harness counts it as failed.
failed_only_by_leaving_out() { # FOLDER
  local failures
  grep -q '^test result: FAILED' "$1/log" || return
  failures=$(tac "$1/log" | sed -n '/^failures:$/q; s/^    //p')
  [[ -n $failures ]] && ! grep -qvxFf "$1/left-out" <<<"$failures"
}

log_without_those_left_out() { # FOLDER
  awk 'FILENAME ~ /left-out$/ { left_out[$0]; next }
    /^---- / { hidden = $2 in left_out }
    /^failures:$/ { hidden = 0 }
    !hidden && !($1 in left_out) && !($2 in left_out)' "$1/left-out" "$1/log"
}

# Prints a suite's output in one piece when it ends, and adds its tests to the totals.
run_suite() { # NAME COMMAND...
  local own verdict=passed start=$SECONDS
  own=$(mktemp -d -p "$RESULTS")
  touch "$own"/{skipped,left-out}
  env LAB_SKIPPED="$own/skipped" ${QUICK:+"LAB_LEFT_OUT=$own/left-out"} "${@:2}" >"$own/log" 2>&1 </dev/null ||
    failed_only_by_leaving_out "$own" || { verdict=failed && echo "$1" >>"$RESULTS/failed"; }

  # The harness counts a test that skipped itself as passed.
  sort -u -t ' ' -k 1,1 -o "$own/skipped" "$own/skipped"
  awk -v skipped="$(wc -l <"$own/skipped")" '/^test result: / { passed += $4 } END { print passed - skipped }' \
    "$own/log" >>"$RESULTS/passed"
  sed -n 's/^test \(.*\) \.\.\. \(ignored.*\)/\1: \2/p' "$own/log" >>"$own/skipped"
  awk -v suite="$1" '{ print "  " suite ": " $0 }' "$own/skipped" >>"$RESULTS/skipped"
  sort -u "$own/left-out" >>"$RESULTS/left-out"

  printf '\n== %s %s after %d s\n' "$1" $verdict $((SECONDS - start)) >"$own/report"
  [[ $QUICK && $verdict == passed ]] || log_without_those_left_out "$own" >>"$own/report"
  flock "$RESULTS" cat "$own/report"
}

run_executable() { # ARGUMENT... "EXECUTABLE<tab>PACKAGE_FOLDER"
  local executable package name
  IFS=$'\t' read -r executable package <<<"${!#}"
  name=${executable##*/}
  cd "$package" &&
    run_suite "${package##*/}: ${name%-*}" nice -n "${NICE:-0}" "$executable" --test-threads="$THREADS" "${@:1:$#-1}"
}
export -f failed_only_by_leaving_out log_without_those_left_out run_suite run_executable

cargo test --workspace --locked --no-run --message-format=json-render-diagnostics |
  sed -n '/"profile":{[^}]*"test":true}/s|.*"manifest_path":"\([^"]*\)/Cargo.toml".*"executable":"\([^"]*\)".*|\2\t\1|p' \
    >"$RESULTS/suites"
[[ -s $RESULTS/suites ]] || { echo "cargo named no test suite" >&2; exit 1; }

# The simulation has no deadlines, so it takes the time that the others leave. They have: with more
# than two suites at once, two cores starve their API servers.
simulation=$(grep /deps/simulation- "$RESULTS/suites")
NICE=19 run_executable "$@" "$simulation" &
sed -i '\|/deps/simulation-|d' "$RESULTS/suites"
for name in "${SLOWEST_FIRST[@]}" '[^/]*'; do
  grep "/deps/$name-" "$RESULTS/suites" | sort || true
done | awk '!seen[$0]++' |
  xargs -d '\n' -n 1 -P "${TEST_SUITES:-2}" bash -c 'run_executable "$@"' suite "$@"
wait $!
run_suite "examples in comments" cargo test --workspace --locked --doc -- "$@"

printf '\n%d tests passed.\n' "$(awk '{ sum += $1 } END { print sum }' "$RESULTS/passed")"
[[ ! $QUICK ]] || echo "$(wc -l <"$RESULTS/left-out") need an API server, and were left out."
if [[ -s $RESULTS/skipped ]]; then
  echo "$(wc -l <"$RESULTS/skipped") skipped:"
  sort "$RESULTS/skipped"
else
  echo "None was skipped."
fi
[[ ! -e $RESULTS/failed ]] || { printf '\nFailed suites:\n%s\n' "$(<"$RESULTS/failed")"; exit 1; }
