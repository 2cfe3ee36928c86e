#!/usr/bin/env bash
# Stands in for cargo in the image's build. The real one checks that the context holds the whole
# workspace, and the binary under test takes the place of a release build.
set -euo pipefail
[[ ${*:1:6} == "build --release --locked --bin cloudmap-mcs --target" ]]
[[ ! -e .git && ! -e charts && -e src/main.rs ]]
/rust/bin/cargo metadata --locked --offline --no-deps --format-version=1 >/dev/null
install -D /stand-ins/cloudmap-mcs "target/$7/release/cloudmap-mcs"
