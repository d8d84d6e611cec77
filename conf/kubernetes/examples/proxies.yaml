# The administrator's part for HTTP, gRPC and TLS, after fleet.yaml: two proxies, and a class with them.
apiVersion: tenbin.example/v1
kind: ProxyPool
metadata: {name: shared}
spec:
  addresses: [198.51.100.21, 198.51.100.22]   # or serviceRef: {name: tenbin-proxy}
  serverName: tenbin-proxy
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: application}
spec:
  controllerName: tenbin.example/gateway-controller
  parametersRef: {group: tenbin.example, kind: ProxyPool, name: shared}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: ClusterCycloudNetworkDataplaneTrafficPolicy
metadata: {name: application}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: GatewayClass, name: application}
  trafficConfig:
    dataplaneTargetRefs:
      - {kind: CycloudNetworkDataplaneTarget, name: target01}
      - {kind: CycloudNetworkDataplaneTarget, name: target02}
---
# Lets the controller read the certificates that Gateways name. A RoleBinding does so for one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenbin-certificate-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenbin-certificate-reader}
subjects: [{kind: ServiceAccount, name: tenbin-controller, namespace: tenbin-system}]
---
# For sign-in and automatic certificates: lets it keep their keys in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenbin-secret-keeper, namespace: tenbin-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenbin-secret-keeper}
subjects: [{kind: ServiceAccount, name: tenbin-controller, namespace: tenbin-system}]
---
# Optional: lets it give a Gateway with infrastructure labels or annotations a Service that has them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenbin-alias-writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenbin-alias-writer}
subjects: [{kind: ServiceAccount, name: tenbin-controller, namespace: tenbin-system}]
