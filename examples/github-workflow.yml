# Copy this to .github/workflows/locks.yml. It measures a pull request and its base on one runner,
# one after the other, and fails if locking got slower or stopped being safe.
name: locks

on: pull_request

permissions:
  contents: read

env:
  # What differs between the two sides: here, the MySQL settings kept in your repository.
  SETTINGS: ci/mysql.cnf
  LOCKBENCH_MYSQL: mysql://root:lockbench@127.0.0.1:13306/lockbench

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: candidate
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline

      - name: Install lockbench and Redis
        env:
          # A repository variable: the git URL that you get lockbench from.
          SOURCE: ${{ vars.LOCKBENCH_GIT_URL }}
        run: |
          cargo install --locked --git "$SOURCE" lockbench
          sudo apt-get update && sudo apt-get install -y redis-server

      - name: Measure both sides
        run: |
          for side in baseline candidate; do
            docker run --detach --name mysql --publish 127.0.0.1:13306:3306 \
              --env MYSQL_ROOT_PASSWORD=lockbench --env MYSQL_DATABASE=lockbench \
              --volume "$PWD/$side/$SETTINGS:/etc/mysql/conf.d/yours.cnf:ro" mysql:8.4
            timeout 120 sh -c 'until docker exec mysql mysqladmin --host=127.0.0.1 --silent ping; do sleep 1; done'
            lockbench run ci --out "results/$side"
            docker rm --force mysql
          done

      - name: Compare
        run: lockbench compare results/baseline results/candidate --markdown >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: lockbench
          path: results
