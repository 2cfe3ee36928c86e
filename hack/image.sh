#!/usr/bin/env bash
# Builds the image. Arguments go to the engine's build command.
#   IMAGE      its name and tag; by default the chart's
#   PLATFORM   linux/amd64 or linux/arm64; by default this machine's
#   ENGINE     docker, podman or buildah; by default the first that is installed
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n 's/^appVersion: "\(.*\)"$/\1/p' charts/cloudmap-mcs/Chart.yaml)
engine=${ENGINE:-$(type -P docker || type -P podman || type -P buildah)} ||
  { echo "building the image needs docker, podman or buildah on PATH" >&2; exit 1; }
exec "$engine" build --tag "${IMAGE:-localhost/cloudmap-mcs:$version}" ${PLATFORM:+"--platform=$PLATFORM"} "$@" .
