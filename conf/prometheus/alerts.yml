# Alerts for one fleet. docs/on-call.md says what to do about each.
groups:
  - name: tenbin
    rules:
      - alert: TenbinChassisDown
        expr: up == 0 and on (job, instance) last_over_time(tenbin_build_info[1h])
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}

      - alert: TenbinLabelUnserved
        expr: |
          sum by (label) (tenbin_label_state{state=~"announced|unconfirmed|draining"}) == 0
          and sum by (label) (tenbin_label_state{state="withdrawn"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No chassis takes the traffic of {{ $labels.label }}"}

      - alert: TenbinFamilyUnserved
        expr: |
          sum by (label, family) (tenbin_label_family_state{state!="withdrawn"}) == 0
          and on (label) sum by (label) (tenbin_label_family_state{state!="withdrawn"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No chassis takes the {{ $labels.family }} traffic of {{ $labels.label }}"}

      - alert: TenbinSpareNotReady
        expr: |
          tenbin_label_spare_ready == 0
          and on (instance, label) tenbin_label_state{state="announced"} == 1
          and on (label) sum by (label) (tenbin_label_state{state="announced"}) > 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "If {{ $labels.instance }} failed now, {{ $labels.label }} would lose connections"}

      - alert: TenbinLabelHasNoSpare
        expr: |
          sum by (label) (tenbin_label_state{state="announced"}) < 2
          and sum by (label) (tenbin_label_state{state!="empty"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Only {{ $value }} chassis is ready for {{ $labels.label }}"}

      # Scrapes of a label that keeps changing differ too, so one of the digests must be old.
      - alert: TenbinDigestsDisagree
        expr: |
          count by (label) (count by (label, digest) (tenbin_label_info)) > 1
          and on (label) (tenbin_label_info and tenbin_label_info offset 2m)
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "The holders of {{ $labels.label }} have {{ $value }} different slices"}

      - alert: TenbinFlowSyncBehind
        expr: tenbin_sync_peer_in_sync == 0 or tenbin_sync_lag_seconds > 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} lacks the latest flows of {{ $labels.peer }}"}

      - alert: TenbinNatPortsNearlyFull
        expr: tenbin_nat_ports_busiest_backend / tenbin_nat_ports_per_backend > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A backend of {{ $labels.label }} has {{ $value | humanizePercentage }} of its NAT ports in use"}

      - alert: TenbinFlowTableNearlyFull
        expr: tenbin_flow_table_entries / tenbin_flow_table_capacity > 0.9
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An {{ $labels.family }} flow table of {{ $labels.instance }} is {{ $value | humanizePercentage }} full"}

      - alert: TenbinLabelOverFlowShare
        expr: |
          tenbin_label_flow_entries / tenbin_label_flow_share_entries > 1
          and on (instance, label) rate(tenbin_label_flow_evictions_total{cause="table"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.label }} has {{ $value | humanizePercentage }} of its {{ $labels.family }} share on {{ $labels.instance }}, and loses flows"}

      - alert: TenbinFlowLogLosesRecords
        expr: sum without (cause) (increase(tenbin_flow_log_lost_records_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The flow log of {{ $labels.instance }} has lost records for its {{ $labels.output }} output"}

      - alert: TenbinWorkerSaturated
        expr: rate(tenbin_worker_busy_seconds_total[2m]) > 0.95
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} has no time to spare"}

      - alert: TenbinNicDrops
        expr: |
          rate(tenbin_port_receive_missed_total[2m]) + rate(tenbin_port_receive_no_buffer_total[2m])
          + rate(tenbin_port_receive_errors_total[2m]) + rate(tenbin_port_transmit_errors_total[2m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.interface }} of {{ $labels.instance }} loses {{ $value | humanize }} packets a second"}

      - alert: TenbinBondMemberDown
        expr: tenbin_bond_member_up == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} is out of the bond {{ $labels.interface }} of {{ $labels.instance }}"}

      - alert: TenbinDeviceRestarted
        expr: increase(tenbin_device_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} of {{ $labels.instance }} was reset or stalled, and was restarted"}

      - alert: TenbinSeveralAnswer
        expr: sum by (label, family) (tenbin_label_answering) > 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} chassis answer for the {{ $labels.family }} addresses of {{ $labels.label }}"}

      # The second half is for chassis of the first release.
      - alert: TenbinNoHealthyBackend
        expr: tenbin_listener_healthy_backends == 0 or max without (backend) (tenbin_backend_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} finds no healthy backend for {{ $labels.instance_name }}, port {{ $labels.port }}"}

      # A forged flood leaves the client silent, and so doesn't count.
      - alert: TenbinHandshakesUnanswered
        expr: |
          sum without (silent) (rate(tenbin_backend_unfinished_handshakes_total{silent="backend"}[5m]))
          > rate(tenbin_backend_new_flows_total[5m]) / 2
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.backend }} of {{ $labels.instance_name }} leaves most SYNs from {{ $labels.instance }} unanswered"}

      - alert: TenbinBackendStillDrained
        expr: max by (address) (tenbin_backend_drained)
        for: 12h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.address }} has been drained for 12 hours"}

  - name: tenbin-controller
    rules:
      - alert: TenbinControllerWatchStuck
        expr: tenbin_controller_watch_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot watch {{ $labels.kind }}, so it writes nothing"}

      - alert: TenbinControllerCannotRead
        expr: max by (kind) (tenbin_controller_unreadable_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The controller has set apart a {{ $labels.kind }} that it cannot read"}

      - alert: TenbinControllerCannotPushSites
        expr: max by (pool) (tenbin_controller_proxies_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A proxy of pool {{ $labels.pool }} takes no pushes"}

      - alert: TenbinControllerKindMissing
        expr: max by (kind) (tenbin_controller_kind_installed{kind=~"GatewayInstance|AddressClaim"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The CRD of {{ $labels.kind }} is gone, so changes are not served"}

  - name: tenbin-proxy
    rules:
      - alert: TenbinProxyDown
        expr: up == 0 and on (job, instance) last_over_time(tenbin_proxy_build_info[1h])
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The proxy {{ $labels.instance }} does not answer"}

      # Longer than a stop takes.
      - alert: TenbinProxyNotServing
        expr: tenbin_proxy_serving == 0
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} fails its health check: it has no sites, or is still stopping"}

      # Any client can cause the errors that are left out.
      - alert: TenbinProxyErrors
        expr: |
          (sum by (site) (rate(tenbin_proxy_errors_total{error!~"client_.*|http_request_.*|destination_not_found"}[5m])) > 0.02)
          / sum by (site) (rate(tenbin_proxy_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The proxies fail {{ $value | humanizePercentage }} of the requests for {{ $labels.site }}"}

      - alert: TenbinProxySiteFaults
        expr: max by (site) (tenbin_proxy_site_faults) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Part of {{ $labels.site }} is not served as it is written"}

      # One refusal is how a writer learns that another was first.
      - alert: TenbinProxyRefusesPushes
        expr: increase(tenbin_proxy_pushes_total{result="refused"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps refusing pushes"}

      - alert: TenbinProxyRefusedReload
        expr: increase(tenbin_proxy_reloads_total{result="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its files, and would not start with them"}

      # One site alone is refused at 80%.
      - alert: TenbinProxyNearLimit
        expr: |
          label_replace(tenbin_proxy_connections / tenbin_proxy_connections_limit, "limit", "connections", "", "") > 0.7
          or label_replace(tenbin_proxy_active_requests / tenbin_proxy_active_requests_limit, "limit", "requests", "", "") > 0.7
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit on {{ $labels.limit }}"}

      - alert: TenbinProxyRefusesConnections
        expr: sum by (site) (rate(tenbin_proxy_closed_connections_total{reason="limit"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: '{{ or $labels.site "A proxy" }} is at its limit on connections'}

      - alert: TenbinProxyLosesLogLines
        expr: rate(tenbin_proxy_access_log_lines_lost_total[2m]) + rate(tenbin_proxy_log_lines_lost_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} loses {{ $value | humanize }} lines of its logs a second"}

  - name: tenbin-certificates
    rules:
      # A renewal is due with a third of the lifetime left, and with a sixth at the latest.
      - alert: TenbinCertificateExpires
        expr: |
          min by (site, name) (
            tenbin_proxy_certificate_expiry_timestamp_seconds - time()
            < clamp_max(tenbin_proxy_certificate_lifetime_seconds / 8, 14 * 86400)
          )
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The certificate for {{ $labels.name }} of {{ $labels.site }} has {{ $value | humanizeDuration }} left"}

      - alert: TenbinCertificateRenewalFails
        expr: |
          max by (site, name) (
            tenbin_controller_acme_names{renewal="true", state!="Issued"}
            or tenbin_proxy_acme_names{renewal="true", state!="Issued"}
          )
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The certificate for {{ $labels.name }} of {{ $labels.site }} can't be renewed"}

      - alert: TenbinApiCertificateExpires
        expr: |
          tenbin_api_certificate_expiry_timestamp_seconds - time()
          < clamp_max(tenbin_api_certificate_lifetime_seconds / 8, 14 * 86400)
          or tenbin_proxy_api_certificate_expiry_timestamp_seconds - time()
          < clamp_max(tenbin_proxy_api_certificate_lifetime_seconds / 8, 14 * 86400)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The API's certificate on {{ $labels.instance }} has {{ $value | humanizeDuration }} left"}

      # A renewal writes the certificate and its key one after the other.
      - alert: TenbinApiCredentialsRefused
        expr: tenbin_api_credentials_refused == 1 or tenbin_proxy_api_credentials_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps its old certificate and tokens, since its files can't be used"}
