# See docs/docker.md. It needs a token first:  echo "SENSORFIT_TOKEN=$(openssl rand -hex 24)" >> .env
name: sensorfit

x-sensorfit: &sensorfit
  build: .
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *sensorfit
  healthcheck: { disable: true }
  depends_on:
    tokens: { condition: service_completed_successfully }
  entrypoint: [sh, -ec, 'export SENSORFIT_TOKEN=$$(cat /tokens/token); exec sensorfit "$$@"', sensorfit]

x-token: &token ${SENSORFIT_TOKEN:?put one in .env, made by `openssl rand -hex 24`}

x-member: &member
  <<: *sensorfit
  profiles: [cluster]
  environment:
    SENSORFIT_ADMIN_TOKEN: *token
    SENSORFIT_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  networks: [default, nats]
  depends_on: [nats-1, nats-2, nats-3]

x-nats: &nats
  image: nats:2.10.27-alpine
  profiles: [cluster]
  restart: unless-stopped
  networks: [nats]

services:
  server:
    <<: *sensorfit
    environment:
      SENSORFIT_ADMIN_TOKEN: *token
    ports: ["${SENSORFIT_BIND:-127.0.0.1}:8000:8000"]
    volumes: ["server:/data"]

  # Runs once, and gives each service below a token with no more rights than it needs.
  tokens:
    <<: *sensorfit
    restart: "no"
    healthcheck: { disable: true }
    depends_on:
      server: { condition: service_healthy }
    entrypoint: [sh, /etc/sensorfit/tokens.sh]
    environment:
      SENSORFIT_TOKEN: *token
      SENSORFIT_URL: http://server:8000
    volumes:
      - ./deploy/tokens.sh:/etc/sensorfit/tokens.sh:ro
      - server:/data
      - simulator-token:/tokens/simulator
      - bridge-token:/tokens/bridge
      - prometheus-token:/tokens/prometheus

  simulator:
    <<: *client
    command: simulate air --network simulated --url http://server:8000
    volumes: ["simulator-token:/tokens:ro"]

  mosquitto:
    image: eclipse-mosquitto:2.0
    profiles: [mqtt]
    restart: unless-stopped
    user: mosquitto
    command:
      - sh
      - -ec
      - |
        rm -f /mosquitto/data/users
        mosquitto_passwd -b -c /mosquitto/data/users sensorfit "$${PASSWORD:?put SENSORFIT_MQTT_PASSWORD in .env}"
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    environment:
      PASSWORD: ${SENSORFIT_MQTT_PASSWORD:-}
    ports: ["${SENSORFIT_BIND:-127.0.0.1}:1883:1883"]
    volumes: ["mosquitto:/mosquitto/data", "./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro"]

  bridge:
    <<: *client
    profiles: [mqtt]
    command: >-
      bridge mqtt --url http://server:8000 --broker mqtt://sensorfit@mosquitto:1883
      --network sensors --topic sensors/{node} --d reference
    environment:
      SENSORFIT_MQTT_PASSWORD: ${SENSORFIT_MQTT_PASSWORD:-}
    volumes: ["bridge:/data", "bridge-token:/tokens:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [metrics]
    restart: unless-stopped
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --web.listen-address=0.0.0.0:9090
    depends_on:
      tokens: { condition: service_completed_successfully }
    ports: ["127.0.0.1:9090:9090"] # it asks for no password, so it stays on this machine
    volumes:
      - prometheus:/prometheus
      - prometheus-token:/tokens:ro
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro

  member-1:
    <<: *member
    ports: ["${SENSORFIT_BIND:-127.0.0.1}:8001:8000"]

  member-2:
    <<: *member
    ports: ["${SENSORFIT_BIND:-127.0.0.1}:8002:8000"]

  nats-1:
    <<: *nats
    command: nats-server --config /etc/nats/nats.conf --name nats-1
    volumes: ["nats-1:/data", "./deploy/nats.conf:/etc/nats/nats.conf:ro"]

  nats-2:
    <<: *nats
    command: nats-server --config /etc/nats/nats.conf --name nats-2
    volumes: ["nats-2:/data", "./deploy/nats.conf:/etc/nats/nats.conf:ro"]

  nats-3:
    <<: *nats
    command: nats-server --config /etc/nats/nats.conf --name nats-3
    volumes: ["nats-3:/data", "./deploy/nats.conf:/etc/nats/nats.conf:ro"]

networks:
  nats:
    internal: true # whoever reaches NATS can read and change everything

volumes:
  server:
  mosquitto:
  bridge:
  prometheus:
  simulator-token:
  bridge-token:
  prometheus-token:
  nats-1:
  nats-2:
  nats-3:
