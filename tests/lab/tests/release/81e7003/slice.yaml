# Every field and every value that the release's slice has.
version: 1
label: dataplane2
owner: operator
generation: 7
instances:
  - name: shop/web/0
    addresses: [192.0.2.40, "2001:db8::28"]
    listeners:
      - protocol: TCP
        port: 80
        forwarding: vxlan
        rejectWeight: 2
        affinity: sourceAddress
        allowedSources: [203.0.113.0/25, "2001:db8:c::/48"]
        tableSize: 251
        idleTimeoutSeconds: 30
        maxFlows: 1000
        maxSegmentSize: 1300
        tunnel: {port: 8472, vni: 42, mac: "02:ab:00:00:00:09"}
        backends:
          - {address: 203.0.113.131, weight: 2}
          - {address: 203.0.113.132, weight: 0}
          - {address: "2001:db8:d::3", weight: 2}
        healthCheck:
          protocol: HTTP
          port: 8080
          path: /health
          host: shop.example
          statuses: [200, 204]
          intervalMillis: 500
          timeoutMillis: 100
          rise: 1
          fall: 1
          jitterPercent: 20
          whenAllDown: refuse
      - protocol: TCP
        port: 443
        forwarding: gre
        affinity: flow
        backends:
          - {address: 203.0.113.131}
          - {address: 203.0.113.132, weight: 3}
          - {address: "2001:db8:d::3"}
        healthCheck: {protocol: TCP, timeoutMillis: 100, whenAllDown: useAll}
      - protocol: UDP
        port: 53
        forwarding: nat
        backends:
          - {address: 203.0.113.131, port: 5353}
          - {address: 203.0.113.131, port: 5354}
          - {address: 203.0.113.132}
          - {address: "2001:db8:d::3", port: 5353}
          - {address: "2001:db8:d::4"}
        healthCheck: {protocol: UDP, send: "00ff", expect: "ff", encoding: hex, timeoutMillis: 100}
  - name: other
    addresses: [192.0.2.41]
    listeners:
      - {protocol: tcp, port: 1, forwarding: l2, backends: []}
      - {protocol: TCP, port: 2, forwarding: ipip, backends: []}
      - {protocol: udp, port: 3, forwarding: GUE, backends: [], healthCheck: {send: a, encoding: text}}
