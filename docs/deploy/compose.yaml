# RPDAG_TOKEN=… NATS_TOKEN=… VALKEY_PASSWORD=… docker compose -f docs/deploy/compose.yaml up
# NATS has its own volume, so the worker's can be lost and rebuilt. Ports are published on loopback only.
name: rp-dag

services:
  rp-dag:
    build:
      context: ../..
      dockerfile: docs/deploy/Dockerfile
    environment:
      RPDAG_TOKEN: ${RPDAG_TOKEN:?set the console's token}
      RPDAG_NATS: nats://nats:4222
      RPDAG_NATS_TOKEN: ${NATS_TOKEN:?set a token for NATS}
      RPDAG_VALKEY: valkey://valkey:6379
      RPDAG_VALKEY_PASSWORD: ${VALKEY_PASSWORD:?set a password for Valkey}
    ports: ["127.0.0.1:7450:7450"]
    volumes: ["store:/data"]
    depends_on: [nats, valkey]
    restart: unless-stopped
    stop_grace_period: 30s

  nats:
    image: nats:2
    command: [--config, /etc/nats/rp-dag.conf, --auth, "${NATS_TOKEN}"]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data", "./nats.conf:/etc/nats/rp-dag.conf:ro"]
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9
    # An evicted key would be a lost log entry, or a dictionary record gone unnoticed.
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${VALKEY_PASSWORD}"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["valkey:/data"]
    restart: unless-stopped

volumes:
  store:
  nats:
  valkey:
