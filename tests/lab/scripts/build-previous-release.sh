#!/usr/bin/env bash
# Builds the previous release from this repository's history, unless it is built, and prints its path.
# Exits with 3 if the history lacks its commit.
set -euo pipefail
VERSION=0.2.0 COMMIT=54df3b0e40f11e38fbb4ffd9ba522a32e3fda225
PACKAGE=cloudmap-mcs-previous

cd "$(dirname "$0")/../../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/lab/releases/$COMMIT
mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9

if [[ ! -x $folder/cloudmap-mcs ]]; then
  if ! git cat-file -e "$COMMIT^{commit}" 2>/dev/null; then
    echo "the history lacks release $VERSION: run git fetch --unshallow, or set LAB_PREVIOUS_CONTROLLER" >&2
    exit 3
  fi
  rm -rf "$folder/source"
  mkdir "$folder/source"
  git archive "$COMMIT" | tar -x --touch -C "$folder/source"
  cd "$folder/source"

  # It shares today's build folder, for the dependencies. Under its own name, cargo would take it for
  # today's package and overwrite that library and binary.
  sed -i "s/\"cloudmap-mcs\"/\"$PACKAGE\"/" Cargo.toml Cargo.lock
  sed -i "s/^cloudmap-mcs = { /&package = \"$PACKAGE\", /" Cargo.toml
  printf '\n[lib]\nname = "cloudmap_mcs"\n' >>Cargo.toml
  # --examples selects the features that the tests have, so their build serves.
  cargo build --workspace --locked --bin $PACKAGE --examples --target-dir "$target" \
    --config profile.dev.debug-assertions=false --config profile.dev.overflow-checks=true \
    --config "profile.dev.package.$PACKAGE.debug=false" \
    --config "profile.dev.package.$PACKAGE.incremental=false" >&2
  mv "$target/debug/$PACKAGE" "$folder/cloudmap-mcs"
  cd "$folder"
  rm -rf source
fi
echo "$folder/cloudmap-mcs"
