# A fleet on one machine: `docker compose up`. See docs/compose.md, and .env.example for the settings.

x-database: &database
  TUNE_STORAGE: postgresql://tune@postgres:5432/tune
  PGSERVICEFILE: /secrets/service.conf # libpq reads the password here, whichever user the container runs as
  PGSERVICE: tune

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
    - secrets:/secrets:ro
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:17
    # It makes a password at the first start, unless .env gives one. An existing database takes it before it listens.
    entrypoint:
      - sh
      - -ec
      - |
        [ -s /secrets/made ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > /secrets/made
        made=$$(cat /secrets/made)
        escaped=$$(printf %s "$$POSTGRES_PASSWORD" | od -An -v -tx1 | tr -d '\n' | tr ' ' %)
        export POSTGRES_PASSWORD="$${POSTGRES_PASSWORD:-$$made}"
        printf '[tune]\npassword=%s\n' "$$POSTGRES_PASSWORD" > /secrets/service.conf
        echo "postgresql://tune:$${escaped:-$$made}@127.0.0.1:$$HOST_PORT/tune" > /secrets/url
        if [ -s "$$PGDATA/PG_VERSION" ]; then
          printf "ALTER ROLE tune PASSWORD '%s'\n" "$$(printf %s "$$POSTGRES_PASSWORD" | sed "s/'/''/g")" |
            gosu postgres postgres --single -c exit_on_error=on -c log_min_error_statement=panic tune > /dev/null
        fi
        exec docker-entrypoint.sh "$$@"
      - sh
    # A worker holds 2 connections and the dashboard 4.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: tune
      POSTGRES_DB: tune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      HOST_PORT: ${POSTGRES_PORT:-5432}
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
      - secrets:/secrets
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
    # The port is published on loopback only. It is the same inside, so that the printed link works on the host.
    command: [tune, dashboard, --host, 0.0.0.0, --port, "${DASHBOARD_PORT:-8080}", --no-password]
    environment:
      <<: *database
      TUNE_DASHBOARD_PASSWORD: ${TUNE_DASHBOARD_PASSWORD:-}
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8080}:${DASHBOARD_PORT:-8080}
    volumes:
      - secrets:/secrets:ro
    restart: unless-stopped

  # Any other command: docker compose run --rm tune status --study ppo-lstm
  tune:
    <<: *tune
    entrypoint: [tune]
    command: [--help]
    profiles: [commands] # so that `up` leaves it out

volumes:
  database:
  secrets:
