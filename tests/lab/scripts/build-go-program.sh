#!/usr/bin/env bash
# Builds one of the programs that tests/conformance pins. Takes minutes the first time; after that Go's cache answers.
#   build-go-program.sh coredns|ginkgo|conformance.test OUTPUT
set -euo pipefail
case ${1:-} in
coredns) verb=(build) package=./coredns ;;
ginkgo) verb=(build) package=github.com/onsi/ginkgo/v2/ginkgo ;;
conformance.test) verb=(test -c -vet=off) package=. ;;
*) echo "usage: $0 coredns|ginkgo|conformance.test OUTPUT" >&2; exit 2 ;;
esac
type -P go >/dev/null || { echo "the lab with real pods needs Go 1.24 or later on PATH" >&2; exit 1; }
output=$(realpath -m "$2")
cd "$(dirname "$0")/../../conformance"
# Optimising would cost far more time than these programs ever run for.
CGO_ENABLED=0 exec go "${verb[@]}" -buildvcs=false '-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w' -o "$output" "$package"
