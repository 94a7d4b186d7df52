# hitproof with Kafka and PostgreSQL, for a trial on one machine.
# UNTESTED: it passes `docker compose config`, but no container engine has run it yet.
#
# Make the three secrets once, then start it:
#
#   (umask 077; cat > .env) <<END
#   POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   HITPROOF_TOKEN=$(openssl rand -hex 24)
#   HITPROOF_DASHBOARD_LOGINS=me:$(openssl rand -hex 24)
#   END
#   docker compose up --build
#
# Send logs to the topic llm-calls at localhost:9092. The dashboard is at http://localhost:8501,
# and the lookup service at http://localhost:8470. Kafka asks for no password: keep it on loopback.
name: hitproof

x-database: &database
  HITPROOF_DATABASE_URL: postgresql://hitproof@postgres/hitproof
  PGPASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
  HITPROOF_KEYS: ${HITPROOF_KEYS:-}

x-hitproof: &hitproof
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  configs:
    - source: settings
      target: /home/hitproof/hitproof.toml
  volumes:
    - models:/home/hitproof/.cache

services:
  hitproof:
    <<: *hitproof
    command: [run, --host, 0.0.0.0]
    environment:
      <<: *database
      HITPROOF_TOKEN: ${HITPROOF_TOKEN:?see the top of compose.yaml}
      HITPROOF_LLM_KEY: ${HITPROOF_LLM_KEY:-}
    ports: ["127.0.0.1:8470:8470"]
    stop_grace_period: 60s
    depends_on:
      postgres: { condition: service_healthy }
      topic: { condition: service_completed_successfully }

  dashboard:
    <<: *hitproof
    command: [dashboard, --host, 0.0.0.0]
    environment:
      <<: *database
      HITPROOF_DASHBOARD_LOGINS: ${HITPROOF_DASHBOARD_LOGINS:?see the top of compose.yaml}
    ports: ["127.0.0.1:8501:8501"]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    # A failed statement can quote a prompt, which `hitproof forget` could not erase from a log.
    command: >-
      postgres -c shared_buffers=1GB -c maintenance_work_mem=512MB -c random_page_cost=1.1
      -c log_min_error_statement=panic -c log_error_verbosity=terse
    shm_size: 1gb
    environment:
      POSTGRES_USER: hitproof
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hitproof]
      interval: 2s
      retries: 30

  kafka:
    image: &kafka apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic llm-calls --partitions 4
    depends_on:
      kafka: { condition: service_healthy }

configs:
  # For settings of your own, put `file: ./hitproof.toml` in place of `content`.
  settings:
    content: |
      [kafka]
      brokers = ["kafka:19092"]
      topics = ["llm-calls"]

volumes:
  models:
  postgres:
  kafka:
