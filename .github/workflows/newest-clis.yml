name: newest CLIs

# The model CLIs change weekly. This says so before users do.
on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  contract:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - name: Install the sandboxes
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap socat
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the newest CLIs
        working-directory: .ci/clis
        run: |
          jq -r '.dependencies | keys[] + "@latest"' package.json | xargs npm install --no-save --no-package-lock
          npm list || true
      - run: scripts/test --all tests/contract
        env:
          FUSION_TEST_REQUIRE_CLIS: "1"
