name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm # Ubuntu has Chromium only as a snap.
      options: --privileged --cgroupns=host # The fault tests make cgroups and mount a small disk.
    env:
      CI_PRIVILEGED: "true" # So they fail rather than skip.
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      # In cgroup v2 only the root group may both hold processes and give limits to groups below it.
      - run: |
          echo +cpu +memory > /sys/fs/cgroup/cgroup.subtree_control
          echo $$ > /sys/fs/cgroup/cgroup.procs
          .ci/run

  # Not in a container, since the stack shares the network of the machine that runs Docker.
  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test ARGS=tests/slow/test_compose.py

  # An Apple-silicon virtual machine: it has no Neural Engine, so Core ML's canaries land elsewhere.
  macos:
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13" # The last that coremltools has wheels for.
      - run: brew install prometheus
      - run: CI= make test # The tests of the page, the alerts and deploy/ skip here.
