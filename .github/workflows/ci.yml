# The Make targets that .ci/run calls, side by side. That leaves time for `thorough` too.
# Each week they run with no pin on a framework, and the other Pythons run all of `make test`.
name: CI
on:
  push: {branches: [main]}
  pull_request:
  schedule: [{cron: "17 3 * * 1"}]
permissions: {contents: read}
concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets: [lint docs, test, test-oldest, test-newest]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.targets }} ${{ github.event_name == 'schedule' && 'VERSIONED=tests' || '' }}

  servers:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [e2e, thorough]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests are written for Debian 12. Some of them mount a file system.
    container: {image: "debian:12", options: --privileged --init --shm-size 4g}
    steps:
      - run: apt-get update -qq && apt-get install -qq -y ca-certificates git make npm python3-venv
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/system-packages
      - if: github.event_name == 'schedule'
        run: make newest-frameworks TORCH=torch
      - run: make ${{ matrix.target }}
