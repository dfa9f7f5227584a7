# Servers for lockbench, on loopback only. The URLs are in docs/installing.md.
# The host ports are not the usual ones, so as not to meet a server that is already there.
services:
  mysql:
    image: mysql:8.4
    command: ["--max-connections=1000"]
    environment:
      MYSQL_DATABASE: lockbench
      MYSQL_USER: lockbench
      MYSQL_PASSWORD: lockbench
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports:
      - "127.0.0.1:13306:3306"
    healthcheck:
      # Over TCP, because the image first runs a set-up server that answers on the socket only.
      test: ["CMD", "mysql", "-h127.0.0.1", "-ulockbench", "-plockbench", "-e", "SELECT 1", "lockbench"]
      interval: 5s
      timeout: 5s
      retries: 12
      start_period: 60s

  redis:
    image: redis:8
    command: ["redis-server", "--save", "", "--appendonly", "no"]
    ports:
      - "127.0.0.1:16379:6379"
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      retries: 12

  lock-server:
    build: .
    command: ["serve", "--listen", "0.0.0.0:50051"]
    init: true
    ports:
      - "127.0.0.1:50051:50051"
    healthcheck:
      # The image has no gRPC client, so this checks only that the port accepts.
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/50051"]
      interval: 5s
      timeout: 5s
      retries: 12
