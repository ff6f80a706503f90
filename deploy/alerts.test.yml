# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a silent and a faulty sensor are named, until they are mended
    interval: 1m
    input_series:
      - { series: 'sensorfit_node_status{network="air", node="a", status="ok"}', values: 1x30 }
      - { series: 'sensorfit_node_status{network="air", node="b", status="warming"}', values: 1x30 }
      - { series: 'sensorfit_node_status{network="air", node="c", status="silent"}', values: 1x10 stale }
      - { series: 'sensorfit_node_status{network="air", node="d", status="faulty"}', values: 1x10 stale }
      - { series: 'sensorfit_network_nodes{network="air", status="silent"}', values: 1x10 stale }
      - { series: 'sensorfit_network_nodes{network="air", status="faulty"}', values: 1x10 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: SensorSilent }
      - eval_time: 6m
        alertname: SensorSilent
        exp_alerts:
          - exp_labels: { severity: warning, network: air, node: c, status: silent }
            exp_annotations: { summary: c in air has stopped sending }
      - eval_time: 6m
        alertname: SensorFaulty
        exp_alerts:
          - exp_labels: { severity: warning, network: air, node: d, status: faulty }
            exp_annotations: { summary: d in air is faulty }
      - { eval_time: 6m, alertname: MoreSensorsInTrouble }
      - { eval_time: 12m, alertname: SensorSilent }
      - { eval_time: 12m, alertname: SensorFaulty }

  - name: sensors without series of their own are counted
    interval: 1m
    input_series:
      - { series: 'sensorfit_node_status{network="air", node="c", status="silent"}', values: 1x10 }
      - { series: 'sensorfit_network_nodes{network="air", status="silent"}', values: 4x10 }
      - { series: 'sensorfit_network_nodes{network="air", status="ok"}', values: 9x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: MoreSensorsInTrouble
        exp_alerts:
          - exp_labels: { severity: warning, network: air }
            exp_annotations: { summary: 3 more nodes in air need attention than can be named here }

  - name: a server in trouble
    interval: 1m
    input_series:
      - { series: 'up{job="sensorfit", instance="s"}', values: 1x40 0x10 }
      - { series: 'sensorfit_networks{instance="s", state="failed"}', values: 0x5 1x40 }
      - { series: 'sensorfit_store_failures_total{instance="s"}', values: 0x5 1+1x40 }
      - { series: 'sensorfit_network_samples_total{network="air", outcome="rejected"}', values: 0+1x45 }
      - { series: 'sensorfit_budget_used_bytes{instance="s"}', values: 50x5 95x40 }
      - { series: 'sensorfit_budget_limit_bytes{instance="s"}', values: 100x45 }
    promql_expr_test:
      - { eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 45m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="SensorfitDown"}', value: 1 }
          - { labels: '{alertname="NetworkFailed"}', value: 1 }
          - { labels: '{alertname="StoreFailing"}', value: 1 }
          - { labels: '{alertname="SamplesRejected"}', value: 1 }
          - { labels: '{alertname="MemoryBudgetNearlyUsed"}', value: 1 }
