name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # The emulator and the peer tools are built from, or are, Debian 12's packages.
      image: rust:1.95-bookworm
      options: --init --cap-add=SYS_PTRACE --security-opt seccomp=unconfined
    env:
      LBR_VM_CACHE: /var/cache/lbr-vm
    steps:
      - uses: actions/checkout@v4
        with:
          # scripts/check-compatibility needs the commit of the release.
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: /var/cache/lbr-vm/qemu-7.2.0
          key: lbr-vm-${{ hashFiles('scripts/vm/*') }}
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
