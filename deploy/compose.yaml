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
    configs: [{source: alertmanager-address, target: /etc/stack-alertmanager.yml}]

  # The stack's only sender: Grafana has no contact point, so no alert comes twice.
  alertmanager:
    <<: *service
    profiles: [alerts] # `make dashboards` turns it on when it has an ALERT_URL.
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.listen-address=127.0.0.1:${ALERTMANAGER_PORT:-9093}
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro,z
      - alertmanager:/alertmanager
    secrets: [{source: alert-url, uid: "65534", gid: "65534", mode: 0400}]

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
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/latmond/host.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ../grafana/host.json:/etc/grafana/latmond/host.json:ro,z
      - ../grafana/fleet.json:/etc/grafana/latmond/fleet.json:ro,z
      - ../grafana/servers.json:/etc/grafana/latmond/servers.json:ro,z
      - grafana:/var/lib/grafana

configs:
  alertmanager-address:
    content: '[{targets: [${ALERT_URL:+"127.0.0.1:${ALERTMANAGER_PORT:-9093}"}]}]'

secrets:
  alert-url:
    environment: ALERT_URL

volumes:
  prometheus:
  alertmanager:
  grafana:
