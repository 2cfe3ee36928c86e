# Runs the seeded simulation every night, each time with seeds that it has not had.
name: Soak

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      seeds:
        description: One seed, or a range such as 0..2000. By default, the next 2,000
        required: false

permissions:
  contents: read

jobs:
  soak:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the project's Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - name: Soak
        env:
          SEEDS: ${{ inputs.seeds }}
        run: |
          last=$((GITHUB_RUN_NUMBER * 2000))
          make soak SEEDS="${SEEDS:-$((last - 2000))..$last}"
