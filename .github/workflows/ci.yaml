name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The test of upgrade and rollback builds the previous release from the history.
          fetch-depth: 0
      - name: Install the project's Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - uses: actions/setup-go@v6
        with:
          go-version-file: tests/conformance/go.mod
          cache-dependency-path: tests/conformance/go.sum
      # The lab fetches etcd, Kubernetes and Helm with it.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Lint and test, as root for the lab with real pods
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        platform: [linux/amd64, linux/arm64]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
      - name: Build the image and start it
        env:
          PLATFORM: ${{ matrix.platform }}
          IMAGE: localhost/cloudmap-mcs:ci
        run: |
          hack/image.sh
          docker run --rm --read-only --platform "$PLATFORM" "$IMAGE" --version
