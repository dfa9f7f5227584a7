# Servers for lockbench, on loopback only. docs/guides/installing.md shows how to start them.
#
# Profile    Flags
# postgres   --postgres postgres://lockbench:lockbench@127.0.0.1:15432/lockbench
# pooler     --postgres postgres://lockbench:lockbench@127.0.0.1:16432/lockbench
# cluster    --redis redis://127.0.0.1:17001
# etcd       --etcd http://127.0.0.1:12379
# zookeeper  --zookeeper 127.0.0.1:12181
# redlock    --server redlock=redis://127.0.0.1:16381, and again for 16382 and 16383
# The host ports are not the usual ones, so as not to meet a server that is already there.
x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 12

configs:
  # Scripts run in databases of the run's own.
  mysql-grants:
    content: |
      GRANT ALL ON `lockbench\_%`.* TO 'lockbench'@'%';

services:
  mysql:
    image: mysql:8.4
    command: ["--max-connections=1000", "--log-bin-trust-function-creators=1"]
    environment:
      MYSQL_DATABASE: lockbench
      MYSQL_USER: lockbench
      MYSQL_PASSWORD: lockbench
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    configs:
      - source: mysql-grants
        target: /docker-entrypoint-initdb.d/grants.sql
    ports:
      - "127.0.0.1:13306:3306"
    healthcheck:
      # Over TCP, because the image first runs a set-up server that answers on the socket only.
      test: ["CMD", "mysql", "-h127.0.0.1", "-ulockbench", "-plockbench", "-e", "SELECT 1", "lockbench"]
      <<: *checks
      start_period: 60s

  redis: &redis
    image: redis:8
    command: ["redis-server", "--save", "", "--appendonly", "no"]
    ports:
      - "127.0.0.1:16379:6379"
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      <<: *checks

  lock-server:
    build: .
    command: ["serve", "--listen", "0.0.0.0:50051"]
    init: true
    # Its state is there, and must outlast the container.
    volumes:
      - lock-server:/home/lockbench
    ports:
      - "127.0.0.1:50051:50051"
    healthcheck:
      # The image has no gRPC client, so this checks only that the port accepts.
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/50051"]
      <<: *checks

  postgres:
    profiles: [postgres, pooler]
    image: postgres:17
    command: ["postgres", "-N", "500"]
    environment:
      POSTGRES_USER: lockbench
      POSTGRES_PASSWORD: lockbench
    ports:
      - "127.0.0.1:15432:5432"
    healthcheck:
      <<: *checks
      test: ["CMD", "pg_isready", "-h127.0.0.1", "-Ulockbench"]

  etcd:
    profiles: [etcd]
    image: quay.io/coreos/etcd:v3.5.21
    command: ["etcd", "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://127.0.0.1:12379"]
    ports:
      - "127.0.0.1:12379:2379"
    healthcheck:
      <<: *checks
      test: ["CMD", "etcdctl", "endpoint", "health"]

  zookeeper:
    profiles: [zookeeper]
    image: zookeeper:3.9
    environment:
      # Each client has a session of its own, and the default is 60.
      ZOO_MAX_CLIENT_CNXNS: "0"
    ports:
      - "127.0.0.1:12181:2181"
    healthcheck:
      <<: *checks
      test: ["CMD", "zkServer.sh", "status"]

  redlock-1:
    <<: *redis
    profiles: [redlock]
    ports:
      - "127.0.0.1:16381:6379"

  redlock-2:
    <<: *redis
    profiles: [redlock]
    ports:
      - "127.0.0.1:16382:6379"

  redlock-3:
    <<: *redis
    profiles: [redlock]
    ports:
      - "127.0.0.1:16383:6379"

  pooler:
    profiles: [pooler]
    image: edoburu/pgbouncer:v1.24.1-p1
    environment:
      DB_HOST: postgres
      DB_USER: lockbench
      DB_PASSWORD: lockbench
      AUTH_TYPE: scram-sha-256
      POOL_MODE: transaction
      MAX_CLIENT_CONN: "1000"
    depends_on:
      postgres:
        condition: service_healthy
    ports:
      - "127.0.0.1:16432:5432"

  # The nodes share one container, so that the addresses which they tell are right on the host too.
  redis-cluster:
    profiles: [cluster]
    image: redis:8
    init: true
    command:
      - sh
      - -c
      - |
        for port in 17001 17002 17003; do
          redis-server --port $$port --save "" --protected-mode no --cluster-enabled yes --cluster-config-file nodes-$$port.conf &
          until redis-cli -p $$port ping; do sleep 0.1; done
        done
        redis-cli --cluster create 127.0.0.1:17001 127.0.0.1:17002 127.0.0.1:17003 --cluster-yes
        wait
    ports:
      - "127.0.0.1:17001-17003:17001-17003"
    healthcheck:
      <<: *checks
      test: ["CMD-SHELL", "redis-cli -p 17001 cluster info | grep -q cluster_state:ok"]

volumes:
  lock-server:
