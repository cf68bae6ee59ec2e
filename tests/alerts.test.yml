# For `promtool test rules`, beside a copy of the packaged alerts.yml.
rule_files: [alerts.yml]
tests:
  - name: a stale textfile and a vanished listener are silent, a live node is not
    input_series:
      - {series: 'condor_watchdog_updated_timestamp_seconds{instance="live"}', values: 0+60x20}
      - {series: 'condor_watchdog_updated_timestamp_seconds{instance="stale"}', values: 0+0x20}
      - {series: 'condor_watchdog_updated_timestamp_seconds{instance="gone"}', values: 0 60 stale}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="stale"}', value: 1}
          - {labels: '{instance="gone"}', value: 1}
  - name: each other fault fires its own alert, and a short disarmament none
    input_series:
      - {series: 'condor_watchdog_guarding{instance="a"}', values: 0+0x20}
      - {series: 'condor_watchdog_disarmed{instance="a"}', values: 0+0x20}
      - {series: 'condor_watchdog_guarding{instance="b"}', values: 0+0x20}
      - {series: 'condor_watchdog_disarmed{instance="b"}', values: 1+0x20}
      - {series: 'condor_watchdog_short{instance="c"}', values: 1+0x20}
      - {series: 'condor_watchdog_alarms_total{instance="d"}', values: 0+1x20}
      - {series: 'condor_watchdog_verdicts_total{instance="e",enforced="true"}', values: 0+2x20}
      - {series: 'condor_watchdog_config_ok{instance="f"}', values: 1+0x20}
      - {series: 'condor_watchdog_journal_ok{instance="f"}', values: 0+0x20}
      - {series: 'condor_watchdog_gate{instance="f"}', values: 1+0x20}
      - {series: 'condor_watchdog_warning{instance="g"}', values: 1+0x20}
      - {series: 'condor_watchdog_time_to_reserve_seconds{instance="g"}', values: 90+0x20}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="a",alertname="CondorWatchdogNotGuarding"}', value: 1}
          - {labels: '{instance="c",alertname="CondorWatchdogLastingShortage"}', value: 1}
          - {labels: '{instance="d",alertname="CondorWatchdogAlarm"}', value: 1}
          - {labels: '{instance="e",alertname="CondorWatchdogManyVerdicts"}', value: 1}
          - {labels: '{instance="f",alertname="CondorWatchdogDegraded"}', value: 1}
          - {labels: '{instance="g",alertname="CondorWatchdogLeak"}', value: 1}
  - name: a missing gate is a fault, unless the site has switched it off
    input_series:
      - {series: 'condor_watchdog_gate{instance="lost"}', values: 0+0x20}
      - {series: 'condor_watchdog_gate_switched_off{instance="lost"}', values: 0+0x20}
      - {series: 'condor_watchdog_gate{instance="off"}', values: 0+0x20}
      - {series: 'condor_watchdog_gate_switched_off{instance="off"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="lost",alertname="CondorWatchdogDegraded"}', value: 1}
