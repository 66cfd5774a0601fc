name: All suites

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    env:
      CHROMIUM: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v4
      # The last version is the default. The first is for the lowest versions of the dependencies.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.12
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for torch, vLLM and Triton
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Allow the network namespace that vLLM is confined to
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-all
