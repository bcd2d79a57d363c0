# Each alert is silent at first, and fires once its cause has lasted.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="buildml"}', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlDown}
      - eval_time: 30m
        alertname: BuildmlDown
        exp_alerts:
          - exp_labels: {severity: critical, job: buildml}
            exp_annotations:
              summary: "Prometheus cannot reach the buildml server. Running builds go on, and no new ones start."
  - interval: 1m
    input_series:
      - {series: 'buildml_healthy', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlCannotWrite}
      - eval_time: 30m
        alertname: BuildmlCannotWrite
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The server cannot use its database; /healthz says why."
  - interval: 1m
    input_series:
      - {series: 'buildml_failover_holder{instance="a"}', values: 1x40}
      - {series: 'buildml_failover_ready{instance="a"}', values: 1x40}
      - {series: 'buildml_failover_holder{instance="b"}', values: 0x40}
      - {series: 'buildml_failover_ready{instance="b"}', values: 1x20 0x20}
    alert_rule_test:
      - {eval_time: 22m, alertname: BuildmlNoStandby}
      - eval_time: 40m
        alertname: BuildmlNoStandby
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "No standby is ready to take over from this server. The standbys' logs say why."
  - interval: 1m
    input_series:
      - {series: 'buildml_server_disk_free_bytes', values: 50x10 5x20}
      - {series: 'buildml_server_disk_bytes', values: 100x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlServerDiskLow}
      - eval_time: 30m
        alertname: BuildmlServerDiskLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Under a tenth of the server's disk is free. Lower retention, or add space."
  - interval: 1m
    input_series:
      - {series: 'buildml_unplaceable_jobs{arch="aarch64",accelerator="none"}', values: 0x10 2x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlNoHostFits}
      - eval_time: 30m
        alertname: BuildmlNoHostFits
        exp_alerts:
          - exp_labels: {severity: warning, arch: aarch64, accelerator: none}
            exp_annotations:
              summary: "No host in service fits builds that need aarch64 with accelerator none."
  - interval: 1m
    input_series:
      - {series: 'buildml_queue_age_seconds{arch="x86_64",accelerator="cuda"}', values: 6600+60x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlLongQueue}
      - eval_time: 30m
        alertname: BuildmlLongQueue
        exp_alerts:
          - exp_labels: {severity: warning, arch: x86_64, accelerator: cuda}
            exp_annotations:
              summary: "A build has waited over two hours for x86_64 with accelerator cuda."
  - interval: 1m
    input_series:
      - {series: 'buildml_agent_state{agent="gpu-1",state="unhealthy"}', values: _x10 1x20}
      - {series: 'buildml_agent_state{agent="gpu-2",state="draining"}', values: 1x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlAgentOutOfService}
      - eval_time: 30m
        alertname: BuildmlAgentOutOfService
        exp_alerts:
          - exp_labels: {severity: warning, agent: gpu-1, state: unhealthy}
            exp_annotations:
              summary: "gpu-1 is unhealthy; `buildctl-ml agents` says why."
  - interval: 1m
    input_series:
      - {series: 'buildml_accelerator_healthy{agent="gpu-1",device="GPU-a"}', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlDeviceOutOfService}
      - eval_time: 30m
        alertname: BuildmlDeviceOutOfService
        exp_alerts:
          - exp_labels: {severity: warning, agent: gpu-1, device: GPU-a}
            exp_annotations:
              summary: "GPU-a of gpu-1 is out of service."
  - interval: 1m
    input_series:
      - {series: 'buildml_accelerator_container_problem{agent="gpu-1",device="GPU-a"}', values: 0x10 1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlDeviceFailsInContainers}
      - eval_time: 30m
        alertname: BuildmlDeviceFailsInContainers
        exp_alerts:
          - exp_labels: {severity: warning, agent: gpu-1, device: GPU-a}
            exp_annotations:
              summary: "Containers cannot use GPU-a of gpu-1; `buildctl-ml agents` gives the cure."
  - interval: 1m
    input_series:
      - {series: 'buildml_host_disk_free_bytes{agent="cpu-1"}', values: 50x10 5x20}
      - {series: 'buildml_host_disk_bytes{agent="cpu-1"}', values: 100x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlHostDiskLow}
      - eval_time: 30m
        alertname: BuildmlHostDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, agent: cpu-1}
            exp_annotations:
              summary: "Under a tenth of the disk of cpu-1 is free."
  - interval: 1m
    input_series:
      - {series: 'buildml_host_engine_disk_free_bytes{agent="cpu-1"}', values: 50x10 5x20}
      - {series: 'buildml_host_engine_disk_bytes{agent="cpu-1"}', values: 100x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlEngineDiskLow}
      - eval_time: 30m
        alertname: BuildmlEngineDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, agent: cpu-1}
            exp_annotations:
              summary: "Under a tenth of the disk for images on cpu-1 is free."
  - interval: 1m
    input_series:
      - {series: 'buildml_attempts_total{outcome="host_fault"}', values: 0x10 1+1x20}
      - {series: 'buildml_attempts_total{outcome="script"}', values: 0+9x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlHostFaults}
      - eval_time: 30m
        alertname: BuildmlHostFaults
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Hosts have spoiled more than five attempts in half an hour."
  - interval: 1m
    input_series:
      - {series: 'buildml_commit_duration_seconds_bucket{le="0.25"}', values: 0+10x10 100x20}
      - {series: 'buildml_commit_duration_seconds_bucket{le="1"}', values: 0+10x31}
      - {series: 'buildml_commit_duration_seconds_bucket{le="+Inf"}', values: 0+10x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlSlowCommits}
      - eval_time: 30m
        alertname: BuildmlSlowCommits
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The server's commits are slow; look at its disk."
  - interval: 1m
    input_series:
      - {series: 'buildml_index_publish_age_seconds{index="nightly/cu128"}', values: 129000+60x31}
      - {series: 'buildml_index_publish_age_seconds{index="stable"}', values: 900000x31}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlNightlyStale}
      - eval_time: 30m
        alertname: BuildmlNightlyStale
        exp_alerts:
          - exp_labels: {severity: warning, index: nightly/cu128}
            exp_annotations:
              summary: "Nothing has been published to nightly/cu128 for 36 hours."
  - interval: 1m
    input_series:
      - {series: 'buildml_unsent_statuses', values: 0x10 3x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlStatusesStuck}
      - eval_time: 30m
        alertname: BuildmlStatusesStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Commit statuses are not reaching their forge; `buildctl-ml repo deliveries` has the errors."
  - interval: 1m
    input_series:
      - {series: 'buildml_quota_refusals_total{kind="token",limit="queued_jobs"}', values: 0x14 1x30}
      - {series: 'buildml_quota_refusals_total{kind="forks",limit="queued_jobs"}', values: 0+1x45}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlQuotaRefuses}
      - eval_time: 20m
        alertname: BuildmlQuotaRefuses
        exp_alerts:
          - exp_labels: {severity: warning, kind: token, limit: queued_jobs}
            exp_annotations:
              summary: "The queued_jobs quota of a token is refusing work; `buildctl-ml quota ls` shows whose."
      - {eval_time: 40m, alertname: BuildmlQuotaRefuses}
  - interval: 1m
    input_series:
      - {series: 'buildml_notification_age_seconds', values: 0+60x30}
      - {series: 'buildml_dropped_notifications', values: 0x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlNotificationsFail}
      - eval_time: 20m
        alertname: BuildmlNotificationsFail
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Notifications are not reaching a receiver; `buildctl-ml notifications` has the errors."
  - interval: 1m
    input_series:
      - {series: 'buildml_issuer_bucket_stale', values: 0x10 1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlIssuerBucketStale}
      - eval_time: 30m
        alertname: BuildmlIssuerBucketStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The keys of ID tokens are not reaching their bucket; `buildctl-ml identity show` has the error."
  - interval: 1m
    input_series:
      - {series: 'buildml_compile_mismatches_total{scope="protected"}', values: 0x14 1x90}
      - {series: 'buildml_compile_mismatches_total{scope="other"}', values: 2x105}
    alert_rule_test:
      - {eval_time: 12m, alertname: BuildmlCompileMismatch}
      - eval_time: 30m
        alertname: BuildmlCompileMismatch
        exp_alerts:
          - exp_labels: {severity: warning, scope: protected}
            exp_annotations:
              summary: "A cached object differed from what the compiler makes. `buildctl-ml profile` names the unit for the job that failed as compile_check."
      - {eval_time: 90m, alertname: BuildmlCompileMismatch}
