groups:
  - name: sensorfit-sensors
    rules:
      - alert: SensorSilent
        expr: sensorfit_node_status{status="silent"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.network }} has stopped sending"

      - alert: SensorFaulty
        expr: sensorfit_node_status{status!~"silent|ok|unlabelled|warming|restarted|changed"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.network }} is {{ $labels.status }}"

      # Only so many nodes have series of their own, so the counts stand in for the rest.
      - alert: MoreSensorsInTrouble
        expr: >
          sum without (status) (sensorfit_network_nodes{status!~"ok|unlabelled|warming|restarted|changed"})
          - sum without (node, status) (sensorfit_node_status{status!~"ok|unlabelled|warming|restarted|changed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} more nodes in {{ $labels.network }} need attention than can be named here"

  - name: sensorfit-server
    rules:
      - alert: SensorfitDown
        expr: up{job="sensorfit"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, so no sensor's alert can fire"

      - alert: NetworkFailed
        expr: sensorfit_networks{state="failed"} > 0
        labels: { severity: critical }
        annotations:
          summary: "A network on {{ $labels.instance }} refuses writes until an admin acts"

      - alert: StoreFailing
        expr: increase(sensorfit_store_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store samples: its disk is full, or NATS is away"

      - alert: SamplesRejected
        expr: increase(sensorfit_network_samples_total{outcome="rejected"}[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.network }} keeps rejecting samples"

      - alert: MemoryBudgetNearlyUsed
        expr: sensorfit_budget_used_bytes / sensorfit_budget_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse new networks and nodes"
