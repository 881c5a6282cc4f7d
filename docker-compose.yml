# A fleet on one machine: `docker compose up`. See docs/compose.md, and .env.example for the settings.

x-database: &database
  TUNE_STORAGE: postgresql://tune@postgres:5432/tune
  PGPASSWORD: ${POSTGRES_PASSWORD:-tune} # outside the URL, so that no character needs escaping

x-tune: &tune
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
  user: ${TUNE_USER:-1000}
  init: true # reaps the processes of a trial that was killed
  environment: *database
  volumes:
    - ./studies:/studies:z # which lets containers use it under SELinux
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:17
    # A worker holds 2 connections and the dashboard 4.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: tune
      POSTGRES_DB: tune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tune}
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on its socket and then restarts.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tune]
      interval: 2s
      timeout: 5s
      retries: 60
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - database:/var/lib/postgresql/data
    shm_size: 256mb
    restart: unless-stopped

  submit:
    <<: *tune
    command: [tune, start, --study, "${STUDY:-ppo-lstm}", --workers, "0"]
    restart: "no"

  worker:
    <<: *tune
    command: [tune, worker]
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 15s # a worker hands its trial back within 8 s
    restart: unless-stopped

  dashboard:
    <<: *tune
    # The port is published on loopback only. With a password set, it is asked for all the same.
    command: [tune, dashboard, --host, 0.0.0.0, --port, "8080", --no-password]
    environment:
      <<: *database
      TUNE_DASHBOARD_PASSWORD: ${TUNE_DASHBOARD_PASSWORD:-}
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8080}:8080
    volumes: []
    restart: unless-stopped

  # Any other command: docker compose run --rm tune status --study ppo-lstm
  tune:
    <<: *tune
    entrypoint: [tune]
    command: [--help]
    profiles: [commands] # so that `up` leaves it out

volumes:
  database:
