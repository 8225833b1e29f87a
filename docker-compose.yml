# Redis, RabbitMQ, three providers, and a consumer for each transport. No port is published.
#
#   export RPC_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
name: rpc-demo

x-rpc: &rpc
  RPC_REGISTRY: redis://redis:6379
  RPC_TOKEN: ${RPC_TOKEN:?set it to a secret of your choice}
  # The token stays on this project's own network. Between machines, set the RPC_TLS_ variables instead.
  RPC_ALLOW_PLAINTEXT: "true"

x-consumer: &consumer
  build: .
  environment: *rpc
  depends_on:
    provider:
      condition: service_healthy

services:
  redis:
    image: redis:7.4-alpine
    # Providers put their records back by themselves, so nothing needs saving.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  rabbitmq:
    image: rabbitmq:4.2-alpine
    # A health check that ran as root could create a cookie file that the broker cannot read.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: demo
      RABBITMQ_DEFAULT_PASS: demo
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      retries: 30

  provider:
    build: .
    command: [provider-demo, --amqp, "amqp://demo:demo@rabbitmq:5672"]
    environment:
      <<: *rpc
      # Each replica advertises the address from which it reaches Redis.
      RPC_BIND: 0.0.0.0:7000
      RPC_ADMIN: 127.0.0.1:7001
    deploy:
      replicas: 3
    # Longer than a provider's drain of at most 25 s.
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7001/readyz"]
      interval: 2s
      retries: 30
    depends_on:
      redis:
        condition: service_healthy
      rabbitmq:
        condition: service_healthy

  consumer:
    <<: *consumer
    command: [consumer-demo, --calls, "1000", --interval, 20ms]

  amqp-consumer:
    <<: *consumer
    command: [consumer-demo, --calls, "100", --amqp, "amqp://demo:demo@rabbitmq:5672"]
