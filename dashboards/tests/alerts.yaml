# Unit tests of the alert rules: promtool test rules dashboards/tests/alerts.yaml
rule_files: [../alerts.json]
evaluation_interval: 1m

tests:
  - name: a slow link alerts once after its delay, outlasts a change of leader, and ends with its finding
    interval: 1m
    input_series:
      - series: ncclscope_finding_open{instance="a",namespace="llm",job_kind="Job",job_name="llama",kind="SlowLink",place="node3→node0"}
        values: 1x3 stale
      - series: ncclscope_job_open_findings{instance="a",namespace="llm",job_kind="Job",job_name="llama"}
        values: 1x3 stale
      - series: ncclscope_finding_open{instance="b",namespace="llm",job_kind="Job",job_name="llama",kind="SlowLink",place="node3→node0"}
        values: _ _ _ _ _ 1 stale
      - series: ncclscope_job_open_findings{instance="b",namespace="llm",job_kind="Job",job_name="llama"}
        values: _ _ _ _ _ 1 0x5
      - series: ncclscope_finding_info{namespace="llm",job_kind="Job",job_name="llama",kind="SlowLink",place="node3→node0",message="It is slow.",remedy="Check the cable."}
        values: 1x5 0
      - series: ncclscope_finding_info{namespace="llm",job_kind="Job",job_name="llama",kind="SlowLink",place="node3→node0",message="An earlier one."}
        values: 0x6
      # Two attempts at once must not fail the rule.
      - series: ncclscope_job_info{namespace="llm",job_kind="Job",job_name="llama",profile="all",dashboard_uid="D",attempt="0"}
        values: 1x10
      - series: ncclscope_job_info{namespace="llm",job_kind="Job",job_name="llama",profile="all",dashboard_uid="D",attempt="1"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 1m, alertname: NcclSlowLink}
      - eval_time: 2m
        alertname: NcclSlowLink
        exp_alerts: &slow-link
          - exp_labels:
              {severity: warning, namespace: llm, job_kind: Job, job_name: llama, profile: all, dashboard_uid: D,
               kind: SlowLink, place: node3→node0, from_node: node3, to_node: node0}
            exp_annotations:
              summary: "Job llm/llama: the link node3→node0 is slow"
              description: It is slow. Check the cable.
              dashboard_url: /d/D
              runbook_url: docs/runbook.md#slowlink
      - {eval_time: 4m, alertname: NcclSlowLink, exp_alerts: *slow-link}
      - {eval_time: 5m, alertname: NcclSlowLink, exp_alerts: *slow-link}
      - {eval_time: 6m, alertname: NcclSlowLink}
      - {eval_time: 5m, alertname: NcclSlowNode}

  - name: where the scrape gives every series the operator's namespace, namesakes stay apart and name their own
    interval: 1m
    input_series:
      - series: ncclscope_finding_open{namespace="ncclscope",exported_namespace="llm",job_kind="Job",job_name="train",kind="SlowNode",place="n6"}
        values: 1x5
      - series: ncclscope_finding_info{namespace="ncclscope",exported_namespace="llm",job_kind="Job",job_name="train",kind="SlowNode",place="n6",message="Ours."}
        values: 1x5
      - series: ncclscope_finding_info{namespace="ncclscope",exported_namespace="ads",job_kind="Job",job_name="train",kind="SlowNode",place="n6",message="Theirs."}
        values: 1x5
      - series: ncclscope_job_info{namespace="ncclscope",exported_namespace="llm",job_kind="Job",job_name="train",dashboard_uid="L"}
        values: 1x5
      - series: ncclscope_job_info{namespace="ncclscope",exported_namespace="ads",job_kind="Job",job_name="train",dashboard_uid="A"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: NcclSlowNode
        exp_alerts:
          - exp_labels:
              {severity: warning, namespace: ncclscope, exported_namespace: llm, job_kind: Job, job_name: train,
               dashboard_uid: L, kind: SlowNode, place: n6, node: n6}
            exp_annotations:
              summary: "Job llm/train: the NIC of n6 is slow"
              description: Ours.
              dashboard_url: /d/L
              runbook_url: docs/runbook.md#slownode

  - name: a job with an odd name and no dashboard of its own keeps its name, and its message
    interval: 1m
    input_series:
      - series: ncclscope_finding_open{cluster="east",namespace="gpu",job_kind="Slurm",job_name="a\"}\n$x{{é}}",kind="SlowNode",place="n6"}
        values: 1x5
      - series: ncclscope_finding_info{cluster="east",namespace="gpu",job_kind="Slurm",job_name="a\"}\n$x{{é}}",kind="SlowNode",place="n6",message="Check the NIC."}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: NcclSlowNode
        exp_alerts:
          - exp_labels:
              {severity: warning, cluster: east, namespace: gpu, job_kind: Slurm, job_name: "a\"}\n$x{{é}}",
               kind: SlowNode, place: n6, node: n6}
            exp_annotations:
              summary: "Slurm gpu/a\"}\n$x{{é}}: the NIC of n6 is slow"
              description: Check the NIC.
              dashboard_url: /d/ncclscope-job?var-cluster=east&var-namespace=gpu&var-job_kind=Slurm&var-job_name=a%22%7D%0A%24x%7B%7B%C3%A9%7D%7D
              runbook_url: docs/runbook.md#slownode

  - name: what stops a job alerts at once, and a straggler only once it has lasted
    interval: 1m
    input_series:
      - {series: 'ncclscope_job_info{namespace="a",job_kind="Job",job_name="j",dashboard_uid="D"}', values: 1x6}
      - {series: 'ncclscope_finding_open{namespace="a",job_kind="Job",job_name="j",kind="Hang"}', values: 1x6}
      - {series: 'ncclscope_finding_info{namespace="a",job_kind="Job",job_name="j",kind="Hang",message="Most are missing."}', values: 1x6}
      - {series: 'ncclscope_finding_open{namespace="a",job_kind="Job",job_name="j",kind="StalledLink",place="n1→n2"}', values: 1x6}
      - {series: 'ncclscope_finding_open{namespace="a",job_kind="Job",job_name="j",kind="Straggler",place="n4"}', values: 1x6}
    alert_rule_test:
      - eval_time: 0m
        alertname: NcclHang
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, job_kind: Job, job_name: j, dashboard_uid: D, kind: Hang}
            exp_annotations:
              summary: "Job a/j: its ranks hang"
              description: Most are missing.
              dashboard_url: /d/D
              runbook_url: docs/runbook.md#hang
      - eval_time: 0m
        alertname: NcclStalledLink
        exp_alerts:
          - exp_labels:
              {severity: critical, namespace: a, job_kind: Job, job_name: j, dashboard_uid: D,
               kind: StalledLink, place: n1→n2, from_node: n1, to_node: n2}
            exp_annotations:
              summary: "Job a/j: nothing moves on n1→n2"
              description: The NcclProfile's status says what to check.
              dashboard_url: /d/D
              runbook_url: docs/runbook.md#stalledlink
      - {eval_time: 4m, alertname: NcclStraggler}
      - eval_time: 5m
        alertname: NcclStraggler
        exp_alerts:
          - exp_labels:
              {severity: warning, namespace: a, job_kind: Job, job_name: j, dashboard_uid: D, kind: Straggler, place: n4, node: n4}
            exp_annotations:
              summary: "Job a/j: a rank on n4 holds up the others"
              description: The NcclProfile's status says what to check.
              dashboard_url: /d/D
              runbook_url: docs/runbook.md#straggler

  - name: a crash alerts at once, and a slowdown only after a while and as information
    interval: 1m
    input_series:
      - {series: 'ncclscope_finding_open{namespace="a",job_kind="Job",job_name="j",kind="Crash",place="n1"}', values: 1x2}
      - {series: 'ncclscope_finding_open{namespace="a",job_kind="Job",job_name="k",kind="Slowdown"}', values: 1x12}
    promql_expr_test:
      - expr: count by (alertname, severity, node) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: [{labels: '{alertname="NcclCrash",severity="warning",node="n1"}', value: 1}]
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing",job_name="k"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="NcclSlowdown",severity="info"}', value: 1}]

  - name: the textfile of a run that was killed stops alerting, and that of the same job's other node does not
    interval: 1m
    input_series:
      - {series: 'ncclscope_finding_open{job_kind="Slurm",job_name="7",node="n1",kind="Hang",place="n1"}', values: 1x20}
      - {series: 'ncclscope_job_update_time_seconds{job_kind="Slurm",job_name="7",node="n1"}', values: 0x20}
      - {series: 'ncclscope_finding_open{job_kind="Slurm",job_name="7",node="n2",kind="Hang",place="n2"}', values: 1x20}
      - {series: 'ncclscope_job_update_time_seconds{job_kind="Slurm",job_name="7",node="n2"}', values: 0+60x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="NcclHang"})', eval_time: 10m, exp_samples: [{labels: "{}", value: 2}]}
      - expr: count by (node) (ALERTS{alertname="NcclHang"})
        eval_time: 11m
        exp_samples: [{labels: '{node="n2"}', value: 1}]

  - name: a job that stays silent alerts whatever the reasons, unless it was switched off
    interval: 1m
    input_series:
      - {series: 'ncclscope_job_info{namespace="a",job_kind="Job",job_name="j",profile="all",dashboard_uid="D"}', values: 1x20}
      - {series: 'ncclscope_job_silent{namespace="a",job_kind="Job",job_name="j",reason="agent_blocked"}', values: 1x5 stale}
      - {series: 'ncclscope_job_silent{namespace="a",job_kind="Job",job_name="j",reason="nccl_not_started"}', values: _ _ _ _ _ _ 1x14}
      - {series: 'ncclscope_job_silent{namespace="a",job_kind="Job",job_name="loading",reason="nccl_not_started"}', values: 1x10 stale}
      - {series: 'ncclscope_job_silent{namespace="a",job_kind="Job",job_name="off",reason="switched_off"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: NcclJobSilent}
      - eval_time: 15m
        alertname: NcclJobSilent
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, job_kind: Job, job_name: j, profile: all, dashboard_uid: D}
            exp_annotations:
              summary: Job a/j is profiled but silent
              description: >-
                Its pods run with the plugin, and none reports, so a fault would go unseen.
                The NcclProfile's status.pods.gaps says why.
              dashboard_url: /d/D
              runbook_url: docs/runbook.md#jobsilent

  - name: the operator is down when no replica leads, and still when none is scraped
    interval: 1m
    input_series:
      - {series: 'ncclscope_operator_leader{instance="a"}', values: 1x9 0x9 stale}
      - {series: 'ncclscope_operator_leader{instance="b"}', values: 0x19 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: NcclOperatorDown}
      - eval_time: 15m
        alertname: NcclOperatorDown
        exp_alerts: &down
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The ncclscope operator is down
              description: No replica leads, or none is scraped. Jobs run on, but their faults raise no alert.
              dashboard_url: /d/ncclscope-fleet
              runbook_url: docs/runbook.md#operatordown
      - {eval_time: 21m, alertname: NcclOperatorDown, exp_alerts: *down}

  - name: a cluster that drops out of a shared store is named
    interval: 1m
    input_series:
      - {series: 'ncclscope_operator_leader{cluster="east"}', values: 1x10}
      - {series: 'ncclscope_operator_leader{cluster="west"}', values: 1 stale}
    alert_rule_test:
      - eval_time: 6m
        alertname: NcclOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical, cluster: west}
            exp_annotations:
              summary: The ncclscope operator of west is down
              description: No replica leads, or none is scraped. Jobs run on, but their faults raise no alert.
              dashboard_url: /d/ncclscope-fleet
              runbook_url: docs/runbook.md#operatordown

  - name: a fault in several jobs is one alert with no namespace, outlasts a change of leader, and ends with its finding
    interval: 1m
    input_series:
      - {series: 'ncclscope_jobs{instance="a"}', values: 2x3 stale}
      - {series: 'ncclscope_jobs{instance="b"}', values: _ _ _ _ 2x6}
      - series: ncclscope_fabric_finding_jobs{instance="a",namespace="ncclscope",kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma"}
        values: 2x3 stale
      - series: ncclscope_fabric_finding_jobs{instance="b",namespace="ncclscope",kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma"}
        values: _ _ _ _ _ 2 stale
      - series: ncclscope_fabric_finding_info{kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma",message="They are slow.",remedy="Check it."}
        values: 1x5
      - series: ncclscope_fabric_finding_lost_gpu_seconds{kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma"}
        values: 9000x5
      - series: ncclscope_fabric_job_gpus{kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma",job_namespace="llm",job_name="llama"}
        values: 64x5
      - series: ncclscope_fabric_job_gpus{kind="SlowLink",component="switch",place="switch=leaf-7",transport="rdma",job_namespace="vision",job_name="vit"}
        values: 8x5
      - series: ncclscope_fabric_finding_jobs{kind="SlowNode",component="nic",place="node3",transport="rdma"}
        values: 1x9
    alert_rule_test:
      - {eval_time: 1m, alertname: NcclFabricFault}
      - eval_time: 2m
        alertname: NcclFabricFault
        exp_alerts: &fabric-fault
          - exp_labels: {severity: warning, kind: SlowLink, component: switch, place: switch=leaf-7, transport: rdma}
            exp_annotations:
              summary: SlowLink at switch=leaf-7 has hit 2 jobs
              description: "They are slow. Check it. It has cost 2.5 GPU-hours. Its largest jobs: llm/llama vision/vit"
              dashboard_url: /d/ncclscope-fleet
              runbook_url: docs/runbook.md#fabricfault
      - {eval_time: 4m, alertname: NcclFabricFault, exp_alerts: *fabric-fault}
      - {eval_time: 5m, alertname: NcclFabricFault, exp_alerts: *fabric-fault}
      - {eval_time: 6m, alertname: NcclFabricFault}
