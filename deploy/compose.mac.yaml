# On a Mac the containers are in a virtual machine, where host.docker.internal leads to the Mac's loopback.
services:
  prometheus:
    network_mode: !reset null
    command:
      - --config.file=/etc/prometheus/prometheus.mac.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --storage.tsdb.retention.size=5GB
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  alertmanager:
    network_mode: !reset null
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]

  grafana:
    network_mode: !reset null
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_SERVER_HTTP_ADDR: 0.0.0.0
      GF_SERVER_HTTP_PORT: "3000"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

configs:
  alertmanager-address:
    content: '[{targets: [${ALERT_URL:+"alertmanager:9093"}]}]'
