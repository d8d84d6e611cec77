version: 1
label: golden
owner: nobody
generation: 3
instances:
  - name: second
    addresses: ["2001:db8::1", 192.0.2.1]
    listeners:
      - protocol: TCP
        port: 80
        forwarding: vxlan
        rejectWeight: 2
        affinity: sourceAddress
        allowedSources: ["2001:db8:c::/48", 203.0.113.0/24]
        tableSize: 251
        idleTimeoutSeconds: 30
        maxFlows: 1000
        maxSegmentSize: 1300
        tunnel: {port: 8472, vni: 42, mac: "02:ab:00:00:00:09"}
        backends:
          - {address: "2001:db8:100::1", weight: 0}
          - {address: 198.51.100.1, weight: 4294967295}
  - name: first
    addresses: [192.0.2.2]
    listeners: []
