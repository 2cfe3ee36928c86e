#!/usr/bin/env bash
# Packages the chart for a release, with the published image and runbook as its defaults.
#   package-chart.sh TAG IMAGE_REPOSITORY RUNBOOK_URL FOLDER
set -euo pipefail
(($# == 4)) || { echo "usage: $0 TAG IMAGE_REPOSITORY RUNBOOK_URL FOLDER" >&2; exit 2; }
chart=$(dirname "$0")/../charts/cloudmap-mcs

version=$(sed -n 's/^version: //p' "$chart/Chart.yaml")
[[ $1 == "v$version" ]] ||
  { echo "the tag is $1 but the version is $version: change Cargo.toml and Chart.yaml, or the tag" >&2; exit 1; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$chart" "$work/cloudmap-mcs"
sed -e "s|^  repository: .*|  repository: $2|" -e "s|^  runbookUrl: .*|  runbookUrl: $3|" \
  "$chart/values.yaml" >"$work/cloudmap-mcs/values.yaml"
helm package "$work/cloudmap-mcs" --destination "$4"
