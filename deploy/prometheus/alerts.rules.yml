# Written by `make grafana` from scripts/monitoring/.
groups:
- name: latmond-alerts
  interval: 30s
  rules:
  - alert: LatmondMemoryCollapse
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryCollapse"}[10m]) == 1)
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: Memory will run out within seconds.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryCollapse"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryCollapse"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Memory will run out within seconds.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemorycollapse
  - alert: LatmondMemoryExhaustionSoon
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryExhaustionSoon"}[10m]) == 1)
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: A leak will use up memory within the hour.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryExhaustionSoon"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryExhaustionSoon"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A leak will use up memory within the hour.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemoryexhaustionsoon
  - alert: LatmondOomKill
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondOomKill"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The kernel killed a process for lack of memory.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondOomKill"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondOomKill"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The kernel killed a process for lack of memory.{{ end }}'
      runbook_url: docs/runbook.md#latmondoomkill
  - alert: LatmondLowHeadroom
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondLowHeadroom"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host or a GPU has almost no memory left.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondLowHeadroom"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondLowHeadroom"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host or a GPU has almost no memory left.{{ end }}'
      runbook_url: docs/runbook.md#latmondlowheadroom
  - alert: LatmondMemoryLeak
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryLeak"}[10m]) == 1)
    for: 0s
    labels:
      severity: info
    annotations:
      summary: A leak will use up memory within a day.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryLeak"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondMemoryLeak"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A leak will use up memory within a day.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemoryleak
  - alert: LatmondSaturated
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSaturated"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host is slow, and expected work does not explain it.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSaturated"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSaturated"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host is slow, and expected work does not explain it.{{ end }}'
      runbook_url: docs/runbook.md#latmondsaturated
  - alert: LatmondThermalThrottling
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondThermalThrottling"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Heat is holding the chip back.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondThermalThrottling"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondThermalThrottling"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Heat is holding the chip back.{{ end }}'
      runbook_url: docs/runbook.md#latmondthermalthrottling
  - alert: LatmondModelOffTheGpu
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondModelOffTheGpu"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Less of a model is on the GPU than used to be.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondModelOffTheGpu"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondModelOffTheGpu"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Less of a model is on the GPU than used to be.{{ end }}'
      runbook_url: docs/runbook.md#latmondmodeloffthegpu
  - alert: LatmondServerCrashed
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondServerCrashed"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: An LLM server crashed.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondServerCrashed"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondServerCrashed"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}An LLM server crashed.{{ end }}'
      runbook_url: docs/runbook.md#latmondservercrashed
  - alert: LatmondCanaryFailing
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondCanaryFailing"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A canary or an LLM server cannot run, or gives wrong answers.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondCanaryFailing"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondCanaryFailing"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A canary or an LLM server cannot run, or gives wrong answers.{{ end }}'
      runbook_url: docs/runbook.md#latmondcanaryfailing
  - alert: LatmondSlowerSinceUpgrade
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSlowerSinceUpgrade"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host has been slower since an upgrade.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSlowerSinceUpgrade"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSlowerSinceUpgrade"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host has been slower since an upgrade.{{ end }}'
      runbook_url: docs/runbook.md#latmondslowersinceupgrade
  - alert: LatmondSensorDown
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSensorDown"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A sensor fails or hangs, so its readings are missing.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSensorDown"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondSensorDown"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A sensor fails or hangs, so its readings are missing.{{ end }}'
      runbook_url: docs/runbook.md#latmondsensordown
  - alert: LatmondStoreDown
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondStoreDown"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: latmond cannot use its database.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondStoreDown"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondStoreDown"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}latmond cannot use its database.{{ end }}'
      runbook_url: docs/runbook.md#latmondstoredown
  - alert: LatmondUncleanReboot
    expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondUncleanReboot"}[10m]) == 1)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The machine froze, crashed or lost its power.
      description: '{{ $found := printf `latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondUncleanReboot"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{job=%[1]q, instance=%[2]q, alert="LatmondUncleanReboot"})[10m:15s]))` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The machine froze, crashed or lost its power.{{ end }}'
      runbook_url: docs/runbook.md#latmonduncleanreboot
  - alert: LatmondSilent
    expr: group by (job, instance) (up{sleeps!="true"} == 0 and on (job, instance) last_over_time(latmond_build_info[1d]) unless on (job, instance) last_over_time(latmond_power_has_battery[1d]) == 1)
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: latmond does not answer.
      description: '{{ $found := printf `last_over_time(latmond_memory_available_bytes{job=%[1]q, instance=%[2]q}[1d])` $labels.job $labels.instance | query }}{{ $labels.instance }}: {{ with and $found (first $found) }}The daemon, the host or the network is down. It last had {{ .Value | humanize1024 }}B of memory available.{{ else }}latmond does not answer.{{ end }}'
      runbook_url: docs/runbook.md#latmondsilent
