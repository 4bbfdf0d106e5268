name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  # Advisories appear without a commit.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  check:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # The tests install their programs with it.
      - uses: mamba-org/setup-micromamba@v2
      # As root, for its packages and its node.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  # Not in .ci/run, whose result must depend on the commit alone.
  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: deny
          create-args: cargo-deny=0.19.0
      - run: cargo-deny --locked check advisories
        shell: bash -el {0}
