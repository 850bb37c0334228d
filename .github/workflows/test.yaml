name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {kubernetes: "1.34", helm: "4"}
          - {kubernetes: "1.30", helm: "3.17"}
    env:
      KUBERNETES_VERSION: ${{ matrix.kubernetes }}
      HELM_VERSION: ${{ matrix.helm }}
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests build the last release from its commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: release/install-rust
      - uses: Swatinem/rust-cache@v2
      # With CI set, a machine that cannot run a kubelet is an error. These runners have cgroup v2 and so
      # cannot: a stand-in plays the kubelet, and the log names the tests that are skipped.
      - run: env -u CI make test
