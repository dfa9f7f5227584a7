# Copy this to .github/workflows/locks.yml. It measures a pull request and its base in one run,
# turn by turn, and fails if the shop got slower or stopped being safe.
name: locks

on: pull_request

permissions:
  contents: read

env:
  # Repository variables: the git URL that you get lockbench from, and the commit to build.
  SOURCE: ${{ vars.LOCKBENCH_GIT_URL }}
  REVISION: ${{ vars.LOCKBENCH_REVISION }}

jobs:
  gate:
    runs-on: ubuntu-24.04 # It has PostgreSQL's programs, from which lockbench starts its own server.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: old

      - uses: actions/cache@v4
        id: cache
        with:
          path: ~/.cargo/bin/lockbench
          key: lockbench-${{ runner.os }}-${{ runner.arch }}-${{ env.REVISION }}
      - name: Build lockbench
        if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$SOURCE" --rev "$REVISION" lockbench

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --requirement new/examples/requirements.txt

      - name: Measure both builds
        run: |
          # Exit 4 is broken data. The comparison then says which side broke it.
          lockbench run new/examples/shop/gate.toml --out results/gate \
            --set "strategy.old.command=['python3', '$PWD/old/examples/shop/shop.py']" || [ $? = 4 ]

      - name: Compare
        run: lockbench compare results/gate --pair old,new --markdown >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: lockbench
          path: results
