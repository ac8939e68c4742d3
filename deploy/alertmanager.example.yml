# Written by `make grafana` from scripts/monitoring/.
route:
  receiver: owner
  group_by:
  - job
  - instance
  group_wait: 1s
  group_interval: 30s
  repeat_interval: 120h
  routes:
  - matchers:
    - alertname=~"LatmondUncleanReboot"
    receiver: owner-without-end
inhibit_rules:
- source_matchers:
  - alertname=~"LatmondMemoryCollapse"
  target_matchers:
  - alertname=~"LatmondOomKill|LatmondLowHeadroom|LatmondSaturated|LatmondMemoryLeak"
  equal:
  - job
  - instance
- source_matchers:
  - alertname=~"LatmondMemoryExhaustionSoon"
  target_matchers:
  - alertname=~"LatmondOomKill|LatmondLowHeadroom|LatmondSaturated|LatmondMemoryLeak"
  equal:
  - job
  - instance
- source_matchers:
  - alertname=~"LatmondOomKill"
  target_matchers:
  - alertname=~"LatmondMemoryLeak"
  equal:
  - job
  - instance
- source_matchers:
  - alertname=~"LatmondLowHeadroom"
  target_matchers:
  - alertname=~"LatmondMemoryLeak"
  equal:
  - job
  - instance
- source_matchers:
  - alertname=~"LatmondSaturated"
  target_matchers:
  - alertname=~"LatmondMemoryLeak"
  equal:
  - job
  - instance
- source_matchers:
  - alertname="LatmondSilent"
  target_matchers:
  - alertname=~"LatmondMemoryCollapse|LatmondMemoryExhaustionSoon|LatmondOomKill|LatmondLowHeadroom|LatmondMemoryLeak|LatmondSaturated|LatmondThermalThrottling|LatmondModelOffTheGpu|LatmondServerCrashed|LatmondCanaryFailing|LatmondSlowerSinceUpgrade|LatmondSensorDown|LatmondStoreDown"
  equal:
  - job
  - instance
receivers:
- name: owner-without-end
  webhook_configs:
  - url: http://127.0.0.1:5001/
    send_resolved: false
- name: owner
  webhook_configs:
  - url: http://127.0.0.1:5001/
    send_resolved: true
