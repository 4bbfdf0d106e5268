name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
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
