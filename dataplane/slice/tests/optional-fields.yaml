label: golden
instances:
  - name: first
    addresses: [192.0.2.2]
    withdrawWhenDown: true
    listeners:
      - protocol: TCP
        port: 30000
        endPort: 30999
        affinity: client
        deniedSources: ["2001:db8:c::/48", 203.0.113.0/24]
        perSource: {maxFlows: 10, newFlowsPerSecond: 20}
        preserveSource: true
        backends: [{address: 198.51.100.1}, {address: 198.51.100.2, backup: true}]
      - protocol: UDP
        port: 443
        balance: leastFlows
        slowStartSeconds: 30
        translateFamily: true
        quic: {serverIdLength: 2}
        backends: [{address: "2001:db8:100::1", serverId: "0a01"}]
      - {protocol: UDP, port: 514, forwarding: gre, balance: perPacket, backends: []}
