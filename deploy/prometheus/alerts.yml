groups:
  - name: buildml
    rules:
      - alert: BuildmlDown
        expr: up{job="buildml"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach the buildml server. Running builds go on, and no new ones start."
      - alert: BuildmlCannotWrite
        expr: buildml_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The server cannot use its database; /healthz says why."
      - alert: BuildmlNoStandby
        expr: buildml_failover_holder == 1 unless on (job) (buildml_failover_ready > buildml_failover_holder)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No standby is ready to take over from this server. The standbys' logs say why."
      - alert: BuildmlServerDiskLow
        expr: buildml_server_disk_free_bytes / buildml_server_disk_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth of the server's disk is free. Lower retention, or add space."
      - alert: BuildmlNoHostFits
        expr: buildml_unplaceable_jobs > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No host in service fits builds that need {{ $labels.arch }} with accelerator {{ $labels.accelerator }}."
      - alert: BuildmlLongQueue
        expr: buildml_queue_age_seconds > 7200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A build has waited over two hours for {{ $labels.arch }} with accelerator {{ $labels.accelerator }}."
      - alert: BuildmlAgentOutOfService
        expr: buildml_agent_state{state=~"offline|unhealthy"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} is {{ $labels.state }}; `buildctl-ml agents` says why."
      - alert: BuildmlDeviceOutOfService
        expr: buildml_accelerator_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.agent }} is out of service."
      - alert: BuildmlDeviceFailsInContainers
        expr: buildml_accelerator_container_problem == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Containers cannot use {{ $labels.device }} of {{ $labels.agent }}; `buildctl-ml agents` gives the cure."
      - alert: BuildmlHostDiskLow
        expr: buildml_host_disk_free_bytes / buildml_host_disk_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth of the disk of {{ $labels.agent }} is free."
      - alert: BuildmlEngineDiskLow
        expr: buildml_host_engine_disk_free_bytes / buildml_host_engine_disk_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth of the disk for images on {{ $labels.agent }} is free."
      - alert: BuildmlHostFaults
        expr: sum(increase(buildml_attempts_total{outcome=~"host_fault|agent_lost"}[30m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hosts have spoiled more than five attempts in half an hour."
      - alert: BuildmlSlowCommits
        expr: histogram_quantile(0.9, sum by (le) (rate(buildml_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The server's commits are slow; look at its disk."
      - alert: BuildmlQuotaRefuses
        expr: increase(buildml_quota_refusals_total{kind!="forks"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.limit }} quota of a {{ $labels.kind }} is refusing work; `buildctl-ml quota ls` shows whose."
      - alert: BuildmlNightlyStale
        expr: buildml_index_publish_age_seconds{index=~"nightly(/.*)?"} > 36 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nothing has been published to {{ $labels.index }} for 36 hours."
      - alert: BuildmlStatusesStuck
        expr: buildml_unsent_statuses > 0 and delta(buildml_unsent_statuses[5m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Commit statuses are not reaching their forge; `buildctl-ml repo deliveries` has the errors."
      - alert: BuildmlNotificationsFail
        expr: buildml_notification_age_seconds > 900 or buildml_dropped_notifications > 0
        labels: {severity: warning}
        annotations:
          summary: "Notifications are not reaching a receiver; `buildctl-ml notifications` has the errors."
      - alert: BuildmlIssuerBucketStale
        expr: buildml_issuer_bucket_stale == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The keys of ID tokens are not reaching their bucket; `buildctl-ml identity show` has the error."
      - alert: BuildmlCompileMismatch
        expr: increase(buildml_compile_mismatches_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A cached object differed from what the compiler makes. `buildctl-ml profile` names the unit for the job that failed as compile_check."
