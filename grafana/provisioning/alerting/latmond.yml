# Written by `make grafana` from scripts/monitoring/.
apiVersion: 1
groups:
- orgId: 1
  name: latmond
  folder: latmond
  interval: 30s
  rules:
  - uid: latmond-memory-collapse
    title: LatmondMemoryCollapse
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryCollapse"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondMemoryCollapse"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondMemoryCollapse"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryCollapse"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: Memory will run out within seconds.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Memory will run out within seconds.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemorycollapse
  - uid: latmond-memory-exhaustion-soon
    title: LatmondMemoryExhaustionSoon
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryExhaustionSoon"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondMemoryExhaustionSoon"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondMemoryExhaustionSoon"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryExhaustionSoon"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: A leak will use up memory within the hour.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A leak will use up memory within the hour.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemoryexhaustionsoon
  - uid: latmond-oom-kill
    title: LatmondOomKill
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondOomKill"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondOomKill"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondOomKill"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondOomKill"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The kernel killed a process for lack of memory.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The kernel killed a process for lack of memory.{{ end }}'
      runbook_url: docs/runbook.md#latmondoomkill
  - uid: latmond-low-headroom
    title: LatmondLowHeadroom
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondLowHeadroom"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondLowHeadroom"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondLowHeadroom"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondLowHeadroom"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host or a GPU has almost no memory left.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host or a GPU has almost no memory left.{{ end }}'
      runbook_url: docs/runbook.md#latmondlowheadroom
  - uid: latmond-memory-leak
    title: LatmondMemoryLeak
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryLeak"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondMemoryLeak"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondMemoryLeak"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondMemoryLeak"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: info
    annotations:
      summary: A leak will use up memory within a day.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A leak will use up memory within a day.{{ end }}'
      runbook_url: docs/runbook.md#latmondmemoryleak
  - uid: latmond-saturated
    title: LatmondSaturated
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSaturated"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondSaturated"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondSaturated"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSaturated"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host is slow, and expected work does not explain it.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host is slow, and expected work does not explain it.{{ end }}'
      runbook_url: docs/runbook.md#latmondsaturated
  - uid: latmond-thermal-throttling
    title: LatmondThermalThrottling
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondThermalThrottling"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondThermalThrottling"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondThermalThrottling"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondThermalThrottling"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Heat is holding the chip back.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Heat is holding the chip back.{{ end }}'
      runbook_url: docs/runbook.md#latmondthermalthrottling
  - uid: latmond-model-off-the-gpu
    title: LatmondModelOffTheGpu
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondModelOffTheGpu"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondModelOffTheGpu"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondModelOffTheGpu"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondModelOffTheGpu"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Less of a model is on the GPU than used to be.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}Less of a model is on the GPU than used to be.{{ end }}'
      runbook_url: docs/runbook.md#latmondmodeloffthegpu
  - uid: latmond-server-crashed
    title: LatmondServerCrashed
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondServerCrashed"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondServerCrashed"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondServerCrashed"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondServerCrashed"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: An LLM server crashed.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}An LLM server crashed.{{ end }}'
      runbook_url: docs/runbook.md#latmondservercrashed
  - uid: latmond-canary-failing
    title: LatmondCanaryFailing
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondCanaryFailing"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondCanaryFailing"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondCanaryFailing"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondCanaryFailing"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A canary or an LLM server cannot run, or gives wrong answers.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A canary or an LLM server cannot run, or gives wrong answers.{{ end }}'
      runbook_url: docs/runbook.md#latmondcanaryfailing
  - uid: latmond-slower-since-upgrade
    title: LatmondSlowerSinceUpgrade
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSlowerSinceUpgrade"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondSlowerSinceUpgrade"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondSlowerSinceUpgrade"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSlowerSinceUpgrade"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The host has been slower since an upgrade.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The host has been slower since an upgrade.{{ end }}'
      runbook_url: docs/runbook.md#latmondslowersinceupgrade
  - uid: latmond-sensor-down
    title: LatmondSensorDown
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSensorDown"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondSensorDown"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondSensorDown"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondSensorDown"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A sensor fails or hangs, so its readings are missing.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}A sensor fails or hangs, so its readings are missing.{{ end }}'
      runbook_url: docs/runbook.md#latmondsensordown
  - uid: latmond-store-down
    title: LatmondStoreDown
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondStoreDown"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondStoreDown"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondStoreDown"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondStoreDown"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: latmond cannot use its database.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}latmond cannot use its database.{{ end }}'
      runbook_url: docs/runbook.md#latmondstoredown
  - uid: latmond-unclean-reboot
    title: LatmondUncleanReboot
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (last_over_time(latmond_alert{alert="LatmondUncleanReboot"}[10m]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: latmond_alert_info{alert="LatmondUncleanReboot"} or on (job, instance) topk by (job, instance) (1, max_over_time(timestamp(latmond_alert_info{alert="LatmondUncleanReboot"})[10m:15s])) or on (job, instance) label_replace(group by (job, instance) (last_over_time(latmond_alert{alert="LatmondUncleanReboot"}[10m]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The machine froze, crashed or lost its power.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}{{ else }}The machine froze, crashed or lost its power.{{ end }}'
      runbook_url: docs/runbook.md#latmonduncleanreboot
  - uid: latmond-silent
    title: LatmondSilent
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: group by (job, instance) (up{sleeps!="true"} == 0 and on (job, instance) last_over_time(latmond_build_info[1d]) unless on (job, instance) last_over_time(latmond_power_has_battery[1d]) == 1)
        instant: true
        range: false
    - refId: B
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: last_over_time(latmond_memory_available_bytes[1d]) or on (job, instance) label_replace(group by (job, instance) (up{sleeps!="true"} == 0 and on (job, instance) last_over_time(latmond_build_info[1d]) unless on (job, instance) last_over_time(latmond_power_has_battery[1d]) == 1), "no_detail", "true", "", "")
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: KeepLast
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: latmond does not answer.
      description: '{{ $labels.instance }}: {{ with and $values.B.Labels (not $values.B.Labels.no_detail) $values.B }}The daemon, the host or the network is down. It last had {{ .Value | humanize1024 }}B of memory available.{{ else }}latmond does not answer.{{ end }}'
      runbook_url: docs/runbook.md#latmondsilent
  - uid: latmond-prometheus-down
    title: LatmondPrometheusDown
    condition: C
    data:
    - refId: A
      datasourceUid: latmond-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: vector(0)
        instant: true
        range: false
    - refId: C
      datasourceUid: __expr__
      model:
        refId: C
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    noDataState: OK
    execErrState: Alerting
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Prometheus does not answer.
      description: Grafana cannot reach Prometheus, so it cannot pass on latmond's alerts.
      runbook_url: docs/runbook.md#latmondprometheusdown
