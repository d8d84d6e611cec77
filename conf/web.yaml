label: dataplane1
instances:
  - name: shop/web/0
    addresses: [192.0.2.10, "2001:db8::10"]
    listeners:
      - protocol: TCP
        port: 443
        forwarding: gre
        backends:
          - {address: 198.51.100.11}
          - {address: 198.51.100.12, weight: 3}
      - protocol: UDP
        port: 53
        backends:
          - {address: 198.51.100.13, port: 5353}
          - {address: "2001:db8:100::13", port: 5353}
