groups:
  - name: ebb
    rules:
      - alert: EbbHasNoManager
        expr: absent(ebb_vms)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "No manager answers, so no sleeping host will be woken. See `ebb wake-all`." }
      - alert: EbbHostUnreachable
        expr: ebb_hosts{state="unreachable"} > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A host's agent is not connected. `ebb status` names it." }
      - alert: EbbHostAiling
        expr: ebb_hosts_marked{mark=~"quarantined|stale"} > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A host is {{ $labels.mark }}. `ebb status` names it." }
      - alert: EbbVmsWaiting
        expr: ebb_vms_waiting > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "VMs have no host. `ebb vms` says why." }
      - alert: EbbDemandBeyondFleet
        expr: ebb_beyond_fleet == 1
        for: 15m
        labels: { severity: critical }
        annotations: { summary: "Demand is past what all hosts together could serve." }
      - alert: EbbOverloadPastBudget
        expr: rate(ebb_host_overloaded_seconds_total[1d]) / rate(ebb_host_busy_seconds_total[1d]) > 2 * ebb_overload_budget_ratio
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Over the last day, hosts were overloaded twice as much as the budget allows." }
