# promtool test rules alerts.test.yml
# Each test has series that must fire the alert, and beside them the nearest that must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tenbin", instance="lb01"}', values: 1 0x20}
      - {series: 'tenbin_build_info{job="tenbin", instance="lb01"}', values: 1 stale}
      - {series: 'up{job="other", instance="lb01"}', values: 0x20}
    alert_rule_test:
      - alertname: TenbinChassisDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: tenbin, instance: lb01}
            exp_annotations: {summary: lb01 does not answer}

  - interval: 1m
    input_series:
      - {series: 'tenbin_flow_log_lost_records_total{instance="lb01", output="file", cause="error"}', values: 0x10 1x30}
      - {series: 'tenbin_flow_log_lost_records_total{instance="lb01", output="file", cause="backlog"}', values: 0x10 9x30}
      - {series: 'tenbin_flow_log_lost_records_total{instance="lb01", output="ipfix", cause="error"}', values: 7x40}
    alert_rule_test:
      - alertname: TenbinFlowLogLosesRecords
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, output: file}
            exp_annotations: {summary: The flow log of lb01 has lost records for its file output}
      - {alertname: TenbinFlowLogLosesRecords, eval_time: 30m}

  - interval: 1m
    input_series:
      - {series: 'tenbin_label_state{instance="lb01", label="spared", state="announced"}', values: 1x20}
      - {series: 'tenbin_label_state{instance="lb03", label="spared", state="announced"}', values: 1x20}
      - {series: 'tenbin_label_state{instance="lb02", label="alone", state="announced"}', values: 1x20}
      - {series: 'tenbin_label_state{instance="lb03", label="alone", state="announced"}', values: 0x20}
      - {series: 'tenbin_label_state{instance="lb03", label="alone", state="withdrawn"}', values: 1x20}
      - {series: 'tenbin_label_state{instance="lb01", label="unused", state="announced"}', values: 0x20}
      - {series: 'tenbin_label_state{instance="lb01", label="unused", state="empty"}', values: 1x20}
      - {series: 'tenbin_label_state{instance="lb01", label="cut-off", state="announced"}', values: 1x10 0x10}
      - {series: 'tenbin_label_state{instance="lb01", label="cut-off", state="withdrawn"}', values: 0x10 1x10}
      - {series: 'tenbin_label_state{instance="lb03", label="cut-off", state="announced"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: TenbinLabelHasNoSpare, eval_time: 9m}
      - alertname: TenbinLabelHasNoSpare
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, label: alone}
            exp_annotations: {summary: Only 1 chassis is ready for alone}
      - alertname: TenbinLabelUnserved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, label: cut-off}
            exp_annotations: {summary: No chassis takes the traffic of cut-off}

  - interval: 1m
    input_series:
      - {series: 'tenbin_label_family_state{instance="lb01", label="half", family="ipv4", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_family_state{instance="lb01", label="half", family="ipv6", state="announced"}', values: 0x9}
      - {series: 'tenbin_label_family_state{instance="lb01", label="half", family="ipv6", state="withdrawn"}', values: 1x9}
      - {series: 'tenbin_label_family_state{instance="lb01", label="split", family="ipv4", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_family_state{instance="lb01", label="split", family="ipv6", state="announced"}', values: 0x9}
      - {series: 'tenbin_label_family_state{instance="lb03", label="split", family="ipv6", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_family_state{instance="lb01", label="gone", family="ipv4", state="announced"}', values: 0x9}
    alert_rule_test:
      - alertname: TenbinFamilyUnserved
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, label: half, family: ipv6}
            exp_annotations: {summary: No chassis takes the ipv6 traffic of half}

  - interval: 1m
    input_series:
      - {series: 'tenbin_label_state{instance="lb01", label="unsynced", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_state{instance="lb03", label="unsynced", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_spare_ready{instance="lb01", label="unsynced"}', values: 0x9}
      - {series: 'tenbin_label_spare_ready{instance="lb03", label="unsynced"}', values: 1x9}
      - {series: 'tenbin_label_state{instance="lb02", label="alone", state="announced"}', values: 1x9}
      - {series: 'tenbin_label_spare_ready{instance="lb02", label="alone"}', values: 0x9}
    alert_rule_test:
      - alertname: TenbinSpareNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, label: unsynced}
            exp_annotations: {summary: "If lb01 failed now, unsynced would lose connections"}

  - interval: 1m
    input_series:
      - {series: 'tenbin_label_info{instance="lb01", label="agreed", digest="a"}', values: 1x9}
      - {series: 'tenbin_label_info{instance="lb03", label="agreed", digest="a"}', values: 1x9}
      - {series: 'tenbin_label_info{instance="lb02", label="split", digest="a"}', values: 1x9}
      - {series: 'tenbin_label_info{instance="lb03", label="split", digest="b"}', values: 1x9}
      - {series: 'tenbin_label_info{instance="lb01", label="busy", digest="a"}', values: 1 1 stale}
      - {series: 'tenbin_label_info{instance="lb03", label="busy", digest="b"}', values: 1 1 stale}
      - {series: 'tenbin_label_info{instance="lb01", label="busy", digest="c"}', values: _ _ 1 1 stale}
      - {series: 'tenbin_label_info{instance="lb03", label="busy", digest="d"}', values: _ _ 1 1 stale}
      - {series: 'tenbin_label_info{instance="lb01", label="busy", digest="e"}', values: _ _ _ _ 1 1}
      - {series: 'tenbin_label_info{instance="lb03", label="busy", digest="f"}', values: _ _ _ _ 1 1}
    alert_rule_test:
      - alertname: TenbinDigestsDisagree
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, label: split}
            exp_annotations: {summary: The holders of split have 2 different slices}

  - interval: 1m
    input_series:
      - {series: 'tenbin_sync_peer_in_sync{instance="lb03", peer="well"}', values: 1x9}
      - {series: 'tenbin_sync_lag_seconds{instance="lb03", peer="well"}', values: 0.5x9}
      - {series: 'tenbin_sync_peer_in_sync{instance="lb03", peer="slow"}', values: 1x9}
      - {series: 'tenbin_sync_lag_seconds{instance="lb03", peer="slow"}', values: 1.5x9}
      - {series: 'tenbin_sync_peer_in_sync{instance="lb03", peer="gone"}', values: 0x9}
    alert_rule_test:
      - alertname: TenbinFlowSyncBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb03, peer: gone}
            exp_annotations: {summary: lb03 lacks the latest flows of gone}
          - exp_labels: {severity: warning, instance: lb03, peer: slow}
            exp_annotations: {summary: lb03 lacks the latest flows of slow}

  - interval: 1m
    input_series:
      - {series: 'tenbin_nat_ports_busiest_backend{label="tight"}', values: 85x9}
      - {series: 'tenbin_nat_ports_per_backend{label="tight"}', values: 100x9}
      - {series: 'tenbin_nat_ports_busiest_backend{label="roomy"}', values: 150x9}
      - {series: 'tenbin_nat_ports_per_backend{label="roomy"}', values: 200x9}
      - {series: 'tenbin_flow_table_entries{instance="lb01", family="ipv4"}', values: 95x9}
      - {series: 'tenbin_flow_table_capacity{instance="lb01", family="ipv4"}', values: 100x9}
      - {series: 'tenbin_flow_table_entries{instance="lb01", family="ipv6"}', values: 85x9}
      - {series: 'tenbin_flow_table_capacity{instance="lb01", family="ipv6"}', values: 100x9}
    alert_rule_test:
      - alertname: TenbinNatPortsNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, label: tight}
            exp_annotations: {summary: A backend of tight has 85% of its NAT ports in use}
      - alertname: TenbinFlowTableNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, family: ipv4}
            exp_annotations: {summary: An ipv4 flow table of lb01 is 95% full}

  - interval: 1m
    input_series:
      - {series: 'tenbin_label_flow_entries{instance="lb01", label="flooded", family="ipv4"}', values: 150x12}
      - {series: 'tenbin_label_flow_share_entries{instance="lb01", label="flooded", family="ipv4"}', values: 100x12}
      - {series: 'tenbin_label_flow_evictions_total{instance="lb01", label="flooded", cause="table"}', values: 0+60x12}
      - {series: 'tenbin_label_flow_entries{instance="lb01", label="roomy", family="ipv4"}', values: 150x12}
      - {series: 'tenbin_label_flow_share_entries{instance="lb01", label="roomy", family="ipv4"}', values: 100x12}
      - {series: 'tenbin_label_flow_evictions_total{instance="lb01", label="roomy", cause="table"}', values: 7x12}
      - {series: 'tenbin_label_flow_evictions_total{instance="lb01", label="roomy", cause="max_flows"}', values: 0+60x12}
      - {series: 'tenbin_label_flow_entries{instance="lb01", label="small", family="ipv4"}', values: 90x12}
      - {series: 'tenbin_label_flow_share_entries{instance="lb01", label="small", family="ipv4"}', values: 100x12}
      - {series: 'tenbin_label_flow_evictions_total{instance="lb01", label="small", cause="table"}', values: 0+60x12}
    alert_rule_test:
      - alertname: TenbinLabelOverFlowShare
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, label: flooded, family: ipv4}
            exp_annotations: {summary: "flooded has 150% of its ipv4 share on lb01, and loses flows"}

  - interval: 1m
    input_series:
      - {series: 'tenbin_worker_busy_seconds_total{instance="lb01", worker="0"}', values: 0+59x12}
      - {series: 'tenbin_worker_busy_seconds_total{instance="lb01", worker="1"}', values: 0+54x12}
      - {series: 'tenbin_port_receive_missed_total{instance="lb01", interface="tenbin0"}', values: 0+600x12}
      - {series: 'tenbin_port_receive_no_buffer_total{instance="lb01", interface="tenbin0"}', values: 0+60x12}
      - {series: 'tenbin_port_receive_errors_total{instance="lb01", interface="tenbin0"}', values: 0+120x12}
      - {series: 'tenbin_port_transmit_errors_total{instance="lb01", interface="tenbin0"}', values: 0+240x12}
      - {series: 'tenbin_port_receive_missed_total{instance="lb01", interface="tenbin1"}', values: 9000x12}
      - {series: 'tenbin_port_receive_no_buffer_total{instance="lb01", interface="tenbin1"}', values: 0x12}
      - {series: 'tenbin_port_receive_errors_total{instance="lb01", interface="tenbin1"}', values: 0+6x12}
      - {series: 'tenbin_port_transmit_errors_total{instance="lb01", interface="tenbin1"}', values: 0x12}
    alert_rule_test:
      - alertname: TenbinWorkerSaturated
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, worker: "0"}
            exp_annotations: {summary: Worker 0 of lb01 has no time to spare}
      - alertname: TenbinNicDrops
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, interface: tenbin0}
            exp_annotations: {summary: tenbin0 of lb01 loses 17 packets a second}

  - interval: 1m
    input_series:
      - {series: 'tenbin_bond_member_up{instance="lb01", interface="tenbin0", device="a"}', values: 1 1 1 0 1 1}
      - {series: 'tenbin_bond_member_up{instance="lb01", interface="tenbin0", device="b"}', values: 1 0x5}
      - {series: 'tenbin_device_restarts_total{instance="lb01", device="a"}', values: 3x5}
      - {series: 'tenbin_device_restarts_total{instance="lb01", device="b"}', values: 0 0 1x3}
      - {series: 'tenbin_label_answering{instance="lb01", label="flat", family="ipv4"}', values: 1x5}
      - {series: 'tenbin_label_answering{instance="lb02", label="flat", family="ipv4"}', values: 0x5}
      - {series: 'tenbin_label_answering{instance="lb01", label="flat", family="ipv6"}', values: 1x5}
      - {series: 'tenbin_label_answering{instance="lb02", label="flat", family="ipv6"}', values: 1x5}
    alert_rule_test:
      - alertname: TenbinBondMemberDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, interface: tenbin0, device: b}
            exp_annotations: {summary: b is out of the bond tenbin0 of lb01}
      - alertname: TenbinDeviceRestarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01, device: b}
            exp_annotations: {summary: "b of lb01 was reset or stalled, and was restarted"}
      - alertname: TenbinSeveralAnswer
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, label: flat, family: ipv6}
            exp_annotations: {summary: 2 chassis answer for the ipv6 addresses of flat}

  - interval: 1m
    input_series:
      - {series: 'tenbin_backend_up{instance="lb01", instance_name="web", port="80", backend="a"}', values: 0x9}
      - {series: 'tenbin_backend_up{instance="lb01", instance_name="web", port="80", backend="b"}', values: 1x9}
      - {series: 'tenbin_backend_up{instance="lb01", instance_name="web", port="443", backend="a"}', values: 0x9}
      - {series: 'tenbin_backend_up{instance="lb01", instance_name="web", port="443", backend="b"}', values: 0x9}
      - {series: 'tenbin_listener_healthy_backends{instance="lb01", instance_name="web", port="80"}', values: 1x9}
      - {series: 'tenbin_listener_healthy_backends{instance="lb01", instance_name="bare", port="80"}', values: 0x9}
    alert_rule_test:
      - alertname: TenbinNoHealthyBackend
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb01, instance_name: web, port: "443"}
            exp_annotations: {summary: "lb01 finds no healthy backend for web, port 443"}
          - exp_labels: {severity: critical, instance: lb01, instance_name: bare, port: "80"}
            exp_annotations: {summary: "lb01 finds no healthy backend for bare, port 80"}

  - interval: 1m
    input_series:
      - {series: 'tenbin_backend_new_flows_total{instance="lb01", instance_name="web", backend="unrouted"}', values: 0+60x20}
      - {series: 'tenbin_backend_unfinished_handshakes_total{instance="lb01", instance_name="web", backend="unrouted", silent="backend"}', values: 0+60x20}
      - {series: 'tenbin_backend_new_flows_total{instance="lb01", instance_name="web", backend="flooded"}', values: 0+9000x20}
      - {series: 'tenbin_backend_unfinished_handshakes_total{instance="lb01", instance_name="web", backend="flooded", silent="backend"}', values: 0+90x20}
      - {series: 'tenbin_backend_unfinished_handshakes_total{instance="lb01", instance_name="web", backend="flooded", silent="client"}', values: 0+8000x20}
      - {series: 'tenbin_backend_drained{instance="lb01", address="forgotten"}', values: 1x800}
      - {series: 'tenbin_backend_drained{instance="lb01", address="patched"}', values: 1x90 stale}
    alert_rule_test:
      - alertname: TenbinHandshakesUnanswered
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb01, instance_name: web, backend: unrouted}
            exp_annotations: {summary: unrouted of web leaves most SYNs from lb01 unanswered}
      - {alertname: TenbinBackendStillDrained, eval_time: 80m}
      - alertname: TenbinBackendStillDrained
        eval_time: 13h
        exp_alerts:
          - exp_labels: {severity: warning, address: forgotten}
            exp_annotations: {summary: forgotten has been drained for 12 hours}

  - interval: 1m
    input_series:
      - {series: 'tenbin_api_certificate_expiry_timestamp_seconds{instance="lb01"}', values: 87000x20}
      - {series: 'tenbin_api_certificate_lifetime_seconds{instance="lb01"}', values: 31536000x20}
      - {series: 'tenbin_api_certificate_expiry_timestamp_seconds{instance="short-lived"}', values: 40000x20}
      - {series: 'tenbin_api_certificate_lifetime_seconds{instance="short-lived"}', values: 86400x20}
      - {series: 'tenbin_proxy_api_certificate_expiry_timestamp_seconds{instance="px01"}', values: 4200x20}
      - {series: 'tenbin_proxy_api_certificate_lifetime_seconds{instance="px01"}', values: 86400x20}
      - {series: 'tenbin_api_credentials_refused{instance="lb01"}', values: 1x20}
      - {series: 'tenbin_proxy_api_credentials_refused{instance="px01"}', values: 0x8 1x12}
    alert_rule_test:
      - alertname: TenbinApiCertificateExpires
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb01}
            exp_annotations: {summary: "The API's certificate on lb01 has 1d 0h 0m 0s left"}
          - exp_labels: {severity: critical, instance: px01}
            exp_annotations: {summary: "The API's certificate on px01 has 1h 0m 0s left"}
      - alertname: TenbinApiCredentialsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb01}
            exp_annotations: {summary: "lb01 keeps its old certificate and tokens, since its files can't be used"}

  - interval: 1m
    input_series:
      - {series: 'tenbin_controller_watch_failing{instance="c1", kind="Service"}', values: 1x9}
      - {series: 'tenbin_controller_watch_failing{instance="c1", kind="Node"}', values: 0x7 1 1}
      - {series: 'tenbin_controller_unreadable_objects{instance="c1", kind="Gateway"}', values: 1x9}
      - {series: 'tenbin_controller_unreadable_objects{instance="c1", kind="Node"}', values: 0x9}
      - {series: 'tenbin_controller_proxies_failing{instance="c1", pool="shared"}', values: 1x9}
      - {series: 'tenbin_controller_proxies_failing{instance="c1", pool="rolling"}', values: 0x7 1 1}
      - {series: 'tenbin_controller_kind_installed{instance="c1", kind="AddressClaim"}', values: 0x9}
      - {series: 'tenbin_controller_kind_installed{instance="c1", kind="GatewayInstance"}', values: 1x9}
      - {series: 'tenbin_controller_kind_installed{instance="c1", kind="UDPRoute"}', values: 0x9}
    alert_rule_test:
      - alertname: TenbinControllerWatchStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c1, kind: Service}
            exp_annotations: {summary: "c1 cannot watch Service, so it writes nothing"}
      - alertname: TenbinControllerCannotRead
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Gateway}
            exp_annotations: {summary: The controller has set apart a Gateway that it cannot read}
      - alertname: TenbinControllerCannotPushSites
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, pool: shared}
            exp_annotations: {summary: A proxy of pool shared takes no pushes}
      - alertname: TenbinControllerKindMissing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, kind: AddressClaim}
            exp_annotations: {summary: "The CRD of AddressClaim is gone, so changes are not served"}

  - interval: 1m
    input_series:
      - {series: 'up{job="proxy", instance="px01"}', values: 1 0x20}
      - {series: 'tenbin_proxy_build_info{job="proxy", instance="px01"}', values: 1 stale}
      - {series: 'up{job="other", instance="px01"}', values: 0x20}
      - {series: 'tenbin_proxy_serving{instance="empty"}', values: 0x15}
      - {series: 'tenbin_proxy_serving{instance="stopping"}', values: 1x13 0 0}
      - {series: 'tenbin_proxy_site_faults{instance="px01", site="shop"}', values: 2x15}
      - {series: 'tenbin_proxy_site_faults{instance="px02", site="shop"}', values: 2x15}
      - {series: 'tenbin_proxy_site_faults{instance="px01", site="mended"}', values: 1x13 0 0}
      - {series: 'tenbin_proxy_pushes_total{instance="px01", result="refused"}', values: 0+1x15}
      - {series: 'tenbin_proxy_pushes_total{instance="px02", result="refused"}', values: 0x11 1x3}
      - {series: 'tenbin_proxy_pushes_total{instance="px02", result="applied"}', values: 0+1x15}
      - {series: 'tenbin_proxy_reloads_total{instance="px01", result="refused"}', values: 0x13 1 1}
      - {series: 'tenbin_proxy_reloads_total{instance="px02", result="refused"}', values: 1x15}
      - {series: 'tenbin_proxy_reloads_total{instance="px02", result="applied"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: TenbinChassisDown, eval_time: 15m}
      - alertname: TenbinProxyDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: proxy, instance: px01}
            exp_annotations: {summary: The proxy px01 does not answer}
      - alertname: TenbinProxyNotServing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: empty}
            exp_annotations: {summary: "empty fails its health check: it has no sites, or is still stopping"}
      - alertname: TenbinProxySiteFaults
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop}
            exp_annotations: {summary: Part of shop is not served as it is written}
      - alertname: TenbinProxyRefusesPushes
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: px01, result: refused}
            exp_annotations: {summary: px01 keeps refusing pushes}
      - alertname: TenbinProxyRefusedReload
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: px01, result: refused}
            exp_annotations: {summary: "px01 refused its files, and would not start with them"}

  - interval: 1m
    input_series:
      - {series: 'tenbin_proxy_requests_total{site="shop", status="200"}', values: 0+540x15}
      - {series: 'tenbin_proxy_requests_total{site="shop", status="502"}', values: 0+60x15}
      - {series: 'tenbin_proxy_errors_total{site="shop", error="connection_refused"}', values: 0+60x15}
      - {series: 'tenbin_proxy_requests_total{site="busy"}', values: 0+1500x15}
      - {series: 'tenbin_proxy_errors_total{site="busy", error="connection_refused"}', values: 0+60x15}
      - {series: 'tenbin_proxy_requests_total{site="quiet"}', values: 0+1x15}
      - {series: 'tenbin_proxy_errors_total{site="quiet", error="connection_refused"}', values: 0+1x15}
      - {series: 'tenbin_proxy_requests_total{site="scanned"}', values: 0+180x15}
      - {series: 'tenbin_proxy_errors_total{site="scanned", error="destination_not_found"}', values: 0+60x15}
      - {series: 'tenbin_proxy_errors_total{site="scanned", error="http_request_error"}', values: 0+60x15}
      - {series: 'tenbin_proxy_errors_total{site="scanned", error="http_request_denied"}', values: 0+60x15}
      - {series: 'tenbin_proxy_errors_total{site="scanned", error="client_closed"}', values: 0+60x15}
      - {series: 'tenbin_proxy_connections{instance="px01"}', values: 75x15}
      - {series: 'tenbin_proxy_connections_limit{instance="px01"}', values: 100x15}
      - {series: 'tenbin_proxy_active_requests{instance="px01"}', values: 40x15}
      - {series: 'tenbin_proxy_active_requests_limit{instance="px01"}', values: 50x15}
      - {series: 'tenbin_proxy_connections{instance="px02"}', values: 70x15}
      - {series: 'tenbin_proxy_connections_limit{instance="px02"}', values: 100x15}
      - {series: 'tenbin_proxy_closed_connections_total{site="shop", reason="limit"}', values: 0+1x15}
      - {series: 'tenbin_proxy_closed_connections_total{reason="limit"}', values: 0+1x15}
      - {series: 'tenbin_proxy_closed_connections_total{site="scanned", reason="handshake"}', values: 0+60x15}
      - {series: 'tenbin_proxy_access_log_lines_lost_total{instance="px01"}', values: 0+120x15}
      - {series: 'tenbin_proxy_log_lines_lost_total{instance="px01"}', values: 0+60x15}
      - {series: 'tenbin_proxy_access_log_lines_lost_total{instance="px02"}', values: 0x13 500 500}
      - {series: 'tenbin_proxy_log_lines_lost_total{instance="px02"}', values: 0x15}
    alert_rule_test:
      - alertname: TenbinProxyErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, site: shop}
            exp_annotations: {summary: The proxies fail 10% of the requests for shop}
      - alertname: TenbinProxyNearLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: px01, limit: connections}
            exp_annotations: {summary: px01 is at 75% of its limit on connections}
          - exp_labels: {severity: warning, instance: px01, limit: requests}
            exp_annotations: {summary: px01 is at 80% of its limit on requests}
      - alertname: TenbinProxyRefusesConnections
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop}
            exp_annotations: {summary: shop is at its limit on connections}
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A proxy is at its limit on connections}
      - alertname: TenbinProxyLosesLogLines
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: px01}
            exp_annotations: {summary: px01 loses 3 lines of its logs a second}

  - interval: 1m
    input_series:
      # At the 70th minute: 10 days of a year, 20 days of a year, and a day and 12 hours of 6 days.
      - {series: 'tenbin_proxy_certificate_expiry_timestamp_seconds{site="shop", name="own.example"}', values: 868200x70}
      - {series: 'tenbin_proxy_certificate_lifetime_seconds{site="shop", name="own.example"}', values: 31536000x70}
      - {series: 'tenbin_proxy_certificate_expiry_timestamp_seconds{site="shop", name="far.example"}', values: 1732200x70}
      - {series: 'tenbin_proxy_certificate_lifetime_seconds{site="shop", name="far.example"}', values: 31536000x70}
      - {series: 'tenbin_proxy_certificate_expiry_timestamp_seconds{site="shop", name="short.example"}', values: 90600x70}
      - {series: 'tenbin_proxy_certificate_lifetime_seconds{site="shop", name="short.example"}', values: 518400x70}
      - {series: 'tenbin_proxy_certificate_expiry_timestamp_seconds{site="shop", name="late.example"}', values: 47400x70}
      - {series: 'tenbin_proxy_certificate_lifetime_seconds{site="shop", name="late.example"}', values: 518400x70}
      - {series: 'tenbin_controller_acme_names{site="shop", name="late.example", renewal="true", state="Ordering"}', values: 1x29 stale}
      - {series: 'tenbin_controller_acme_names{site="shop", name="late.example", renewal="true", state="Failed"}', values: _x30 1x40}
      - {series: 'tenbin_controller_acme_names{site="shop", name="new.example", renewal="false", state="DNSNotReady"}', values: 1x70}
      - {series: 'tenbin_proxy_acme_names{site="blog", name="moved.example", renewal="true", state="DNSNotReady"}', values: 1x70}
      - {series: 'tenbin_proxy_acme_names{site="blog", name="well.example", renewal="true", state="Issued"}', values: 1x70}
    alert_rule_test:
      - alertname: TenbinCertificateExpires
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, site: shop, name: own.example}
            exp_annotations: {summary: The certificate for own.example of shop has 10d 0h 0m 0s left}
          - exp_labels: {severity: critical, site: shop, name: late.example}
            exp_annotations: {summary: The certificate for late.example of shop has 12h 0m 0s left}
      - alertname: TenbinCertificateRenewalFails
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop, name: late.example}
            exp_annotations: {summary: The certificate for late.example of shop can't be renewed}
          - exp_labels: {severity: warning, site: blog, name: moved.example}
            exp_annotations: {summary: The certificate for moved.example of blog can't be renewed}
