# Written by `make grafana` from scripts/monitoring/.
global:
  scrape_interval: 15s
rule_files:
- '*.rules.yml'
alerting:
  alertmanagers:
  - file_sd_configs:
    - files:
      - alertmanagers/*.yml
      - /etc/stack-alertmanager.yml
scrape_configs:
- job_name: latmond
  static_configs:
  - targets:
    - 127.0.0.1:19743
  file_sd_configs:
  - files:
    - targets/*.yml
