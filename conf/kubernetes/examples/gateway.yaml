# A tenant's part, for a Service named shop with a web server and a DNS server.
# The policy is optional. It comes first, so that the Gateway is never served without it.
apiVersion: loadbalancing.cycloud.jp/v1
kind: CycloudGatewayPolicy
metadata: {name: shop}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: shop}]
  default:
    network: {replicas: 2}
    tenbin:
      healthCheck: {protocol: HTTP, port: 80, path: /health}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: shop}
spec:
  gatewayClassName: network
  listeners:
    - {name: web, protocol: TCP, port: 80}
    - {name: dns, protocol: UDP, port: 53}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: shop}]
  rules: [{backendRefs: [{name: shop, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: UDPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: shop}]
  rules: [{backendRefs: [{name: shop, port: 53}]}]
