groups:
  - name: taskaction-operator
    rules:
      - alert: TaskActionFailed
        # The window bridges a change of leader, which would otherwise resolve the alert and raise it again.
        expr: max by (action_namespace, name, code) (max_over_time(taskaction_failed[2m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action_namespace }}/{{ $labels.name }} has failed with {{ $labels.code }}."
          description: "kubectl taskaction why {{ $labels.name }} -n {{ $labels.action_namespace }}"
          runbook_url: docs/runbook.md#taskactionfailed
      - alert: TaskActionUnbounded
        expr: max by (action_namespace, name) (max_over_time(taskaction_unbounded_seconds[2m])) > 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action_namespace }}/{{ $labels.name }} has run or held a slot for a day, with no timeout."
          description: "kubectl taskaction why {{ $labels.name }} -n {{ $labels.action_namespace }}"
          runbook_url: docs/runbook.md#taskactionunbounded
      - alert: TaskActionSinkFailing
        expr: sum by (sink) (increase(taskaction_sink_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records cannot be delivered to the {{ $labels.sink }}."
          runbook_url: docs/runbook.md#taskactionsinkfailing
      - alert: TaskActionDenialSpike
        expr: sum by (cause) (increase(taskaction_admission_denials_total[10m])) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Many actions are being denied by {{ $labels.cause }}."
          runbook_url: docs/runbook.md#taskactiondenialspike
      - alert: TaskActionFailureRatioHigh
        expr: |
          sum by (action_namespace) (increase(taskaction_namespace_finished_total{status!~"Completed|Aborted"}[30m])) >= 10
          and sum by (action_namespace) (increase(taskaction_namespace_finished_total{status!~"Completed|Aborted"}[30m]))
            / sum by (action_namespace) (increase(taskaction_namespace_finished_total{status!="Aborted"}[30m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the actions in {{ $labels.action_namespace }} are failing."
          runbook_url: docs/runbook.md#taskactionfailureratiohigh
      - alert: TaskActionSystemFailuresRising
        expr: sum by (cause) (increase(taskaction_system_failures_total[10m])) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Actions keep meeting the fault {{ $labels.cause }}."
          runbook_url: docs/runbook.md#taskactionsystemfailuresrising
      - alert: TaskActionsStuck
        # A wait for room is a healthy backlog as long as other work of the namespace runs or ends.
        expr: |
          max by (cause) (
            taskaction_oldest_wait_seconds{cause!~"RetryBackoff|Cache|Concurrency|Suspended|Gated|Quota|Unschedulable|Throttled"}
            or (
              taskaction_namespace_oldest_wait_seconds{cause=~"Quota|Unschedulable|Throttled"}
              unless on (action_namespace) (
                max_over_time(taskaction_namespace_active{status="Executing"}[1h]) > 0
                or increase(taskaction_namespace_finished_total{status="Completed"}[1h]) > 0
              )
            )
          ) > 3600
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
