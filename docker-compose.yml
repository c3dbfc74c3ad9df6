# The whole system, with a worker for one of the examples. From the host, Kafka is at localhost:9092 and the dashboard at
# localhost:8080. docs/operations.md says how to give the gateway its first key.
name: dueline

x-settings: &settings
  DUELINE_BROKERS: kafka:19092
  DUELINE_METRICS_HOST: 0.0.0.0
  DUELINE_METRICS_PORT: 9100

x-server: &server
  build: .
  environment: *settings
  restart: unless-stopped
  stop_grace_period: 40s
  depends_on:
    init:
      condition: service_completed_successfully
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://localhost:9100/readyz')"]
    interval: 15s
    timeout: 10s
    start_period: 15s

x-scheduler: &scheduler
  <<: *server
  command: [scheduler]
  environment:
    <<: *settings
    DUELINE_ALLOW_TOPICS: ${DUELINE_ALLOW_TOPICS:-}

x-stores: &stores
  DUELINE_DATABASE: postgresql://dueline:${POSTGRES_PASSWORD:-dueline}@postgres/dueline
  DUELINE_ATTEMPTS_DATABASE: ${DUELINE_ATTEMPTS_DATABASE:-}

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_CONTROLLED_SHUTDOWN_ENABLE: "false"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 15s
      retries: 12

  init:
    build: .
    command: [init, --partitions, "4", --brokers, "kafka:19092"]
    depends_on:
      kafka:
        condition: service_healthy

  scheduler-1:
    <<: *scheduler
    volumes:
      - scheduler-1:/var/lib/dueline

  scheduler-2:
    <<: *scheduler
    volumes:
      - scheduler-2:/var/lib/dueline

  worker:
    <<: *server
    command: [worker, "reservation_hold:app"]
    working_dir: /app
    volumes:
      - ./examples:/app:ro

  runner:
    <<: *server
    command: [runner]
    environment:
      <<: *settings
      DUELINE_WEBHOOK_SECRET: ${DUELINE_WEBHOOK_SECRET:-}
      DUELINE_ALLOW_HOSTS: ${DUELINE_ALLOW_HOSTS:-}

  history:
    <<: *server
    command: [history]
    environment:
      <<: [*settings, *stores]

  gateway:
    build: .
    command: [gateway, --host, 0.0.0.0, --brokers, "kafka:19092", --redis, "redis://redis"]
    environment:
      <<: *stores
      DUELINE_CONFIG: /run/secrets/keys
    secrets: [keys]
    ports:
      - 127.0.0.1:8080:8080
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://localhost:8080/readyz')"]
      interval: 15s
      timeout: 10s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dueline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-dueline}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username, dueline]
      interval: 10s

  redis:
    image: redis:8
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 10s

  cassandra:
    image: cassandra:5.0
    profiles: [cassandra]
    restart: unless-stopped
    environment:
      MAX_HEAP_SIZE: 1G
      HEAP_NEWSIZE: 200M
    volumes:
      - cassandra:/var/lib/cassandra
    healthcheck:
      test: [CMD, cqlsh, --execute, describe keyspaces]
      interval: 20s
      timeout: 15s
      start_period: 90s

secrets:
  keys:
    file: ./keys.toml

volumes:
  cassandra:
  kafka:
  postgres:
  scheduler-1:
  scheduler-2:
