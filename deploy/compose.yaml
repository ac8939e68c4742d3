# Prometheus and Grafana for the latmond on this machine: `make dashboards`. A Mac adds compose.mac.yaml.
# On Linux only the host's own network reaches its loopback, so both join it, and each binds loopback itself.
name: latmond

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  prometheus:
    <<: *service
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --web.listen-address=127.0.0.1:${PROMETHEUS_PORT:-9090}
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --storage.tsdb.retention.size=5GB
    volumes:
      - ./prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: docker.io/grafana/grafana:12.3.1
    depends_on: [prometheus]
    environment:
      PROMETHEUS_URL: http://127.0.0.1:${PROMETHEUS_PORT:-9090}
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SERVER_HTTP_PORT: ${GRAFANA_PORT:-3000}
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/latmond/host.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ../grafana/host.json:/etc/grafana/latmond/host.json:ro,z
      - ../grafana/fleet.json:/etc/grafana/latmond/fleet.json:ro,z
      - ../grafana/servers.json:/etc/grafana/latmond/servers.json:ro,z
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
