# A manager and simulated hosts, over mutual TLS. docs/live.md explains it.
x-ebb: &ebb
  image: ebb
  build:
    context: .
    target: ebb
    args: [BUILD_IMAGE, BASE_IMAGE]
  init: true
  cap_drop: [ALL]
  environment: &environment
    EBB_MANAGER: manager:7460,standby:7460
    EBB_TLS: /var/lib/ebb-operator

x-manager: &manager
  <<: *ebb
  command: manager --config /etc/ebb/manager.toml
  restart: unless-stopped
  environment:
    <<: *environment
    EBB_STORE: ${EBB_STORE:-}
  volumes: ["state:/var/lib/ebb", "operator:/var/lib/ebb-operator:ro"]
  depends_on:
    certs: { condition: service_completed_successfully }
  # A manager is well if it leads, or the other does.
  healthcheck: { test: [CMD, ebb, status], interval: 3s, timeout: 15s, start_period: 20s }

services:
  certs:
    <<: *ebb
    entrypoint: sh /etc/ebb/certs.sh
    volumes: ["state:/var/lib/ebb", "agents:/var/lib/ebb-agents", "operator:/var/lib/ebb-operator"]

  manager:
    <<: *manager
    ports: ["127.0.0.1:${EBB_PORT:-7460}:7460"]

  agent:
    <<: *ebb
    entrypoint: sh /etc/ebb/agent.sh
    restart: unless-stopped
    scale: 6
    volumes: ["agents:/var/lib/ebb-agents:ro"]
    depends_on:
      manager: { condition: service_healthy }
    # It has claimed a host. `ebb hosts` says whether that has joined.
    healthcheck: { test: [CMD, sh, -c, "test -s /tmp/tls"], interval: 10s }

  load:
    <<: *ebb
    entrypoint: sh /etc/ebb/load.sh
    volumes: ["operator:/var/lib/ebb-operator:ro"]
    depends_on: [agent]

  standby:
    <<: *manager
    profiles: [failover]
    ports: ["127.0.0.1:${EBB_STANDBY_PORT:-7462}:7460"]

  etcd:
    profiles: [failover]
    build:
      context: .
      target: etcd
      args: [BUILD_IMAGE, BASE_IMAGE]
    command: >-
      --data-dir /var/lib/ebb-etcd --auto-compaction-retention 1h
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    restart: unless-stopped
    cap_drop: [ALL]
    volumes: ["etcd:/var/lib/ebb-etcd"]
    healthcheck: { test: [CMD, etcdctl, endpoint, health], interval: 5s }

volumes: { state: {}, agents: {}, operator: {}, etcd: {} }
