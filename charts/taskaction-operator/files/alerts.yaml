groups:
  - name: taskaction-operator
    rules:
      - alert: TaskActionDenialSpike
        expr: sum by (cause) (increase(taskaction_admission_denials_total[10m])) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Many actions are being denied by {{ $labels.cause }}."
          runbook_url: docs/runbook.md#taskactiondenialspike
      - alert: TaskActionSystemFailuresRising
        expr: sum by (cause) (increase(taskaction_system_failures_total[10m])) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Actions keep meeting the fault {{ $labels.cause }}."
          runbook_url: docs/runbook.md#taskactionsystemfailuresrising
      - alert: TaskActionsStuck
        expr: max by (cause) (taskaction_oldest_wait_seconds{cause!~"RetryBackoff|Cache|Concurrency|Suspended|Gated"}) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An action has waited over an hour for {{ $labels.cause }}."
          runbook_url: docs/runbook.md#taskactionsstuck
      - alert: TaskActionTargetDown
        expr: min by (target) (taskaction_target_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The target {{ $labels.target }} cannot be used."
          runbook_url: docs/runbook.md#taskactiontargetdown
      - alert: TaskActionNoLeader
        expr: absent(taskaction_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of taskaction-operator is working."
          runbook_url: docs/runbook.md#taskactionnoleader
