#!/usr/bin/env bash
# The Dockerfile's build steps.
#   image-build.sh toolchain ARCH         installs a cross compiler, unless ARCH is this machine's
#   image-build.sh compile ARCH OUTPUT    builds the controller
set -euo pipefail

case ${2:-} in
amd64) cpu=x86_64 ;;
arm64) cpu=aarch64 ;;
*) echo "the architecture must be amd64 or arm64, not '${2:-}'; Docker passes it only with BuildKit" >&2; exit 2 ;;
esac
target=$cpu-unknown-linux-gnu
native=$([[ $cpu == "$(uname -m)" ]] && echo true || echo false)

case $1 in
toolchain)
  $native && exit 0
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends "gcc-${cpu/_/-}-linux-gnu" "libc6-dev-$2-cross"
  rustup target add "$target"
  ;;
compile)
  $native || export "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_GNU_LINKER=$cpu-linux-gnu-gcc"
  # Cargo goes by file times, and the cached target folder may be newer than a changed source.
  find src -type f -exec touch {} +
  cargo build --release --locked --bin cloudmap-mcs --target "$target"
  install "target/$target/release/cloudmap-mcs" "$3"
  ;;
*) echo "the step must be toolchain or compile, not '$1'" >&2; exit 2 ;;
esac
