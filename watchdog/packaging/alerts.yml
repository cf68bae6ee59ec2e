# Prometheus alert rules for condor-watchdog.
groups:
  - name: condor-watchdog
    rules:
      - alert: CondorWatchdogSilent
        # A textfile outlives the daemon and goes stale; a listener's series just end.
        expr: >
          time() - max_over_time(condor_watchdog_updated_timestamp_seconds[1d]) > 300
        labels: {severity: critical}
        annotations:
          summary: "The watchdog on {{ $labels.instance }} is down. Run condor-watchdog check there."
      - alert: CondorWatchdogNotGuarding
        expr: condor_watchdog_guarding == 0 and condor_watchdog_disarmed == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not fully guarded. condor-watchdog status says why."
      - alert: CondorWatchdogLeftDisarmed
        expr: condor_watchdog_disarmed == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been disarmed for half a day."
      - alert: CondorWatchdogLastingShortage
        expr: condor_watchdog_short == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stays short of {{ $labels.resource }}, and takes no new job."
      - alert: CondorWatchdogLeak
        expr: condor_watchdog_time_to_reserve_seconds and condor_watchdog_warning == 1
        labels: {severity: info}
        annotations:
          summary: "A leak makes {{ $labels.instance }} short of {{ $labels.resource }} in {{ $value | humanizeDuration }}."
      - alert: CondorWatchdogAlarm
        expr: increase(condor_watchdog_alarms_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The watchdog on {{ $labels.instance }} raised an alarm. See condor-watchdog events."
      - alert: CondorWatchdogManyVerdicts
        expr: sum by (instance) (increase(condor_watchdog_verdicts_total{enforced="true"}[1h])) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} preempted over 20 jobs in an hour."
      - alert: CondorWatchdogDegraded
        expr: >
          condor_watchdog_config_ok * condor_watchdog_journal_ok == 0
          or (condor_watchdog_gate == 0 unless condor_watchdog_gate_switched_off == 1)
          or increase(condor_watchdog_dropped_entries_total[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watchdog on {{ $labels.instance }} is impaired. Run condor-watchdog check there."
