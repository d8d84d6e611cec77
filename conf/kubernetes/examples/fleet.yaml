# The administrator's part: three chassis, a Target for each label, and a class that may use both.
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: CycloudNetworkDataplane
metadata: {name: lb01}
spec: {endpoint: "https://192.0.2.101"}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: CycloudNetworkDataplane
metadata: {name: lb02}
spec: {endpoint: "https://192.0.2.102"}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: CycloudNetworkDataplane
metadata: {name: lb03}
spec: {endpoint: "https://192.0.2.103"}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: CycloudNetworkDataplaneTarget
metadata: {name: target01}
spec: {targetLabel: dataplane1}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: CycloudNetworkDataplaneTarget
metadata: {name: target02}
spec: {targetLabel: dataplane2}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: network}
spec: {controllerName: tenbin.example/gateway-controller}
---
apiVersion: trafficcontrol.network.loadbalancing.cycloud.jp/v1
kind: ClusterCycloudNetworkDataplaneTrafficPolicy
metadata: {name: network}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: GatewayClass, name: network}
  trafficConfig:
    dataplaneTargetRefs:
      - {kind: CycloudNetworkDataplaneTarget, name: target01}
      - {kind: CycloudNetworkDataplaneTarget, name: target02}
