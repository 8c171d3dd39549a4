# See docs/deploying.md. POSTGRES_PASSWORD and KAFKA_PASSWORD have no default: set them in the environment or in .env.
name: threadcred

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  THREADCRED_DATABASE_URL: postgresql://threadcred@postgres/threadcred
  THREADCRED_BROKERS: kafka:19092
  THREADCRED_KAFKA_PROTOCOL: SASL_PLAINTEXT
  THREADCRED_KAFKA_USERNAME: threadcred
  THREADCRED_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?set KAFKA_PASSWORD to random letters and digits}
  # Separate from the URL, so that the password needs no escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

x-service: &service
  <<: *confined
  init: true
  environment: *settings
  depends_on:
    migrate: { condition: service_completed_successfully }
    kafka: { condition: service_healthy }

x-scorer: &scorer
  <<: *service
  build: { context: ., args: { EXTRAS: scorer } }
  volumes: ["encoders:/home/threadcred/.cache"]
  healthcheck:
    test: [CMD, threadcred, health, scorer]
    interval: 30s
    start_period: 5m # the first start downloads the encoder

services:
  postgres:
    <<: *confined
    image: postgres:18
    user: postgres
    command: [postgres, --log_error_verbosity=terse]
    shm_size: 256m
    environment:
      POSTGRES_USER: threadcred
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Check over TCP, which is disabled while the image initializes a new database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=threadcred]
      interval: 5s
      start_period: 1m

  kafka:
    <<: *confined
    image: apache/kafka:4.4.0
    user: appuser
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      # Unpublished listeners authenticate too: on Linux, every user of the host can reach a container's address.
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_SASL_MECHANISM_CONTROLLER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_SERVICES_PLAIN_SASL_JAAS_CONFIG: &jaas-config >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="threadcred" password="${KAFKA_PASSWORD:-}" user_threadcred="${KAFKA_PASSWORD:-}";
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *jaas-config
      KAFKA_LISTENER_NAME_CONTROLLER_PLAIN_SASL_JAAS_CONFIG: *jaas-config
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # there is no replica, so flush each record
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # The broker opens this port last. Kafka's command-line tools would need the password in a file.
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/19092"]
      interval: 15s
      start_period: 1m

  migrate:
    <<: *service
    build: { context: ., args: { EXTRAS: api } }
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  ingest:
    <<: *service
    build: { context: ., args: { EXTRAS: ingest } }
    command: [ingest]
    healthcheck:
      test: [CMD, threadcred, health, ingest]
      interval: 30s
      start_period: 1m

  scorer:
    <<: *scorer
    command: [scorer, --device=cpu]

  scorer-gpu:
    <<: *scorer
    profiles: [gpu]
    command: [scorer, --device=cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  desk:
    <<: *scorer
    command: [desk]
    healthcheck:
      test: [CMD, threadcred, health, desk]
      interval: 30s
      start_period: 5m

  api:
    <<: *service
    build: { context: ., args: { EXTRAS: api } }
    command: [api, --host=0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      start_period: 30s

volumes:
  encoders:
  kafka:
  postgres:
