# The nightly schedule and the HTTP API, on one directory that holds recmodels.toml. See docs/containers.md.
name: recmodels

x-service: &service
  build: .
  user: ${RECMODELS_USER:-1000:1000}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

services:
  up:
    <<: *service
    command: [up, --config, recmodels.toml]
    # `up` listens only on loopback, which a published port cannot reach.
    network_mode: host
    env_file:
      - path: ${RECMODELS_DIRECTORY:?set it to the directory of recmodels.toml}/secrets.env
        required: false
    volumes:
      - ${RECMODELS_DIRECTORY}:/data

  serve:
    <<: *service
    command: [serve, --config, recmodels.toml, --host, 0.0.0.0, --port, "8000"]
    environment:
      RECMODELS_TOKEN: ${RECMODELS_TOKEN:?set it to at least 16 random characters}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ${RECMODELS_DIRECTORY}:/data:ro
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      start_period: 5m
