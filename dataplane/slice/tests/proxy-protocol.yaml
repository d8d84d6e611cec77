label: golden
instances:
  - name: first
    addresses: [192.0.2.2]
    listeners:
      - protocol: TCP
        port: 443
        proxyProtocol: v2
        healthCheck: {port: 8080, proxyHeader: false}
        backends: [{address: 198.51.100.1}]
