# Each alert firing and quiet, for `promtool test rules`.
rule_files: [../charts/taskaction-operator/files/alerts.yaml]
tests:
  - interval: 1m
    input_series: [{series: 'taskaction_admission_denials_total{cause="Webhook"}', values: 0+5x60}]
    alert_rule_test:
      - alertname: TaskActionDenialSpike
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cause: Webhook}
            exp_annotations:
              summary: Many actions are being denied by Webhook.
              runbook_url: docs/runbook.md#taskactiondenialspike
  - interval: 1m
    input_series: [{series: 'taskaction_admission_denials_total{cause="Webhook"}', values: 0+0x60}]
    alert_rule_test: [{alertname: TaskActionDenialSpike, eval_time: 30m, exp_alerts: []}]
  - interval: 1m
    input_series: [{series: 'taskaction_system_failures_total{plugin="pod",cause="RBAC"}', values: 0+5x60}]
    alert_rule_test:
      - alertname: TaskActionSystemFailuresRising
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cause: RBAC}
            exp_annotations:
              summary: Actions keep meeting the fault RBAC.
              runbook_url: docs/runbook.md#taskactionsystemfailuresrising
  - interval: 1m
    input_series: [{series: 'taskaction_system_failures_total{plugin="pod",cause="RBAC"}', values: 0+0.1x60}]
    alert_rule_test: [{alertname: TaskActionSystemFailuresRising, eval_time: 30m, exp_alerts: []}]
  - interval: 1m
    input_series: [{series: 'taskaction_namespace_oldest_wait_seconds{action_namespace="ml",cause="Quota"}', values: 3600+60x60}]
    alert_rule_test:
      - alertname: TaskActionsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cause: Quota}
            exp_annotations:
              summary: An action has waited over an hour for Quota.
              runbook_url: docs/runbook.md#taskactionsstuck
  - interval: 1m
    input_series: [{series: 'taskaction_namespace_oldest_wait_seconds{action_namespace="ml",cause="Quota"}', values: 0+60x60}]
    alert_rule_test: [{alertname: TaskActionsStuck, eval_time: 30m, exp_alerts: []}]
  - interval: 1m
    input_series: [{series: 'taskaction_target_up{target="east",reason=""}', values: 0x60}]
    alert_rule_test:
      - alertname: TaskActionTargetDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, target: east}
            exp_annotations:
              summary: The target east cannot be used.
              runbook_url: docs/runbook.md#taskactiontargetdown
  - interval: 1m
    input_series: [{series: 'taskaction_target_up{target="east",reason=""}', values: 1x60}]
    alert_rule_test: [{alertname: TaskActionTargetDown, eval_time: 30m, exp_alerts: []}]
  - interval: 1m
    input_series: [{series: 'taskaction_leader', values: 0x60}]
    alert_rule_test:
      - alertname: TaskActionNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of taskaction-operator is working.
              runbook_url: docs/runbook.md#taskactionnoleader
  - interval: 1m
    input_series: [{series: 'taskaction_leader', values: 1x60}]
    alert_rule_test: [{alertname: TaskActionNoLeader, eval_time: 30m, exp_alerts: []}]
  - name: a healthy backlog and suspended work
    interval: 1m
    input_series:
      - {series: 'taskaction_oldest_wait_seconds{cause="Quota"}', values: 3600+60x60}
      - {series: 'taskaction_oldest_wait_seconds{cause="Suspended"}', values: 3600+60x60}
      - {series: 'taskaction_oldest_wait_seconds{cause="Concurrency"}', values: 3600+60x60}
      - {series: 'taskaction_namespace_oldest_wait_seconds{action_namespace="long",cause="Quota"}', values: 3600+60x60}
      - {series: 'taskaction_namespace_active{action_namespace="long",status="Executing"}', values: 4x60}
      - {series: 'taskaction_namespace_oldest_wait_seconds{action_namespace="short",cause="Unschedulable"}', values: 3600+60x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="short",status="Completed"}', values: 0+9x60}
    alert_rule_test: [{alertname: TaskActionsStuck, eval_time: 30m, exp_alerts: []}]
  - interval: 1m
    input_series: [{series: 'taskaction_oldest_wait_seconds{cause="Pending"}', values: 3600+60x60}]
    alert_rule_test:
      - alertname: TaskActionsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cause: Pending}
            exp_annotations:
              summary: An action has waited over an hour for Pending.
              runbook_url: docs/runbook.md#taskactionsstuck
  - name: only the namespace with many failures, and few successes beside them
    interval: 1m
    input_series:
      - {series: 'taskaction_namespace_finished_total{action_namespace="ml",status="PermanentFailure"}', values: 0+1x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="ml",status="Completed"}', values: 0+2x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="busy",status="TimedOut"}', values: 0+1x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="busy",status="Completed"}', values: 0+50x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="quiet",status="TimedOut"}', values: 0+0.1x60}
      - {series: 'taskaction_namespace_finished_total{action_namespace="sweep",status="Aborted"}', values: 0+50x60}
    alert_rule_test:
      - alertname: TaskActionFailureRatioHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, action_namespace: ml}
            exp_annotations:
              summary: Over a quarter of the actions in ml are failing.
              runbook_url: docs/runbook.md#taskactionfailureratiohigh
  - interval: 1m
    input_series: [{series: 'taskaction_failed{action_namespace="ml",name="train",code="OOMKilled"}', values: 1x5 stale 1x5 stale}]
    alert_rule_test:
      - alertname: TaskActionFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, action_namespace: ml, name: train, code: OOMKilled}
            exp_annotations:
              summary: ml/train has failed with OOMKilled.
              description: kubectl taskaction why train -n ml
              runbook_url: docs/runbook.md#taskactionfailed
      - {alertname: TaskActionFailed, eval_time: 16m, exp_alerts: []}
  - interval: 1m
    input_series: [{series: 'taskaction_unbounded_seconds{action_namespace="ml",name="train"}', values: 86000+60x30}]
    alert_rule_test:
      - {alertname: TaskActionUnbounded, eval_time: 5m, exp_alerts: []}
      - alertname: TaskActionUnbounded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, action_namespace: ml, name: train}
            exp_annotations:
              summary: ml/train has run or held a slot for a day, with no timeout.
              description: kubectl taskaction why train -n ml
              runbook_url: docs/runbook.md#taskactionunbounded
  - interval: 1m
    input_series:
      - {series: 'taskaction_sink_failures_total{sink="archive"}', values: 0+2x30}
      - {series: 'taskaction_sink_failures_total{sink="webhook"}', values: 0 3x30}
    alert_rule_test:
      - alertname: TaskActionSinkFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, sink: archive}
            exp_annotations:
              summary: Records cannot be delivered to the archive.
              runbook_url: docs/runbook.md#taskactionsinkfailing
