apiVersion: v1
kind: ServiceAccount
metadata: {name: tenbin-controller, namespace: tenbin-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenbin-controller}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, tcproutes, udproutes, referencegrants]
    verbs: [list, watch]
  # On a class itself, only for its finalizer.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gatewayclasses/status, gateways/status, tcproutes/status, udproutes/status]
    verbs: [patch]
  - apiGroups: [trafficcontrol.network.loadbalancing.cycloud.jp]
    resources: [cycloudnetworkdataplanes, cycloudnetworkdataplanetargets, clustercycloudnetworkdataplanetrafficpolicies]
    verbs: [list, watch]
  # On a Target itself, only to remove the annotation after an adoption.
  - apiGroups: [trafficcontrol.network.loadbalancing.cycloud.jp]
    resources:
      - cycloudnetworkdataplanes/status
      - cycloudnetworkdataplanetargets
      - cycloudnetworkdataplanetargets/status
      - clustercycloudnetworkdataplanetrafficpolicies/status
    verbs: [patch]
  - {apiGroups: [loadbalancing.cycloud.jp], resources: [cycloudgatewaypolicies], verbs: [list, watch]}
  - {apiGroups: [loadbalancing.cycloud.jp], resources: [cycloudgatewaypolicies/status], verbs: [patch]}
  - {apiGroups: [network.loadbalancing.cycloud.jp], resources: [gatewayinstances], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [network.loadbalancing.cycloud.jp], resources: [gatewayinstances/status], verbs: [patch]}
  - {apiGroups: [tenbin.example], resources: [addressclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  # To tell an object that was deleted from one that went with its CRD.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tlsroutes, listenersets, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes/status, grpcroutes/status, tlsroutes/status, listenersets/status, backendtlspolicies/status]
    verbs: [patch]
  - {apiGroups: [tenbin.example], resources: [proxypools, identitypolicies], verbs: [list, watch]}
  - {apiGroups: [tenbin.example], resources: [identitypolicies/status], verbs: [patch]}
  # On a pool itself, only to remove the annotation after an adoption.
  - {apiGroups: [tenbin.example], resources: [proxypools, proxypools/status], verbs: [patch]}
---
# For the alias of a Gateway with infrastructure labels. admission.yaml keeps it to such Services.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenbin-alias-writer}
rules:
  - {apiGroups: [""], resources: [services], verbs: [create, patch, delete]}
---
# For the certificates and client secrets that Gateways and policies name. Only a cluster with proxies binds it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenbin-certificate-reader}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, watch]}
---
# For session keys, and ACME's accounts and certificates. A cluster with proxies binds it in the controller's namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenbin-secret-keeper}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenbin-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenbin-controller}
subjects: [{kind: ServiceAccount, name: tenbin-controller, namespace: tenbin-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenbin-controller, namespace: tenbin-system}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [tenbin-chassis], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [tenbin-proxy], verbs: [get, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [tenbin-ledger], verbs: [list, watch, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tenbin-controller], verbs: [get, update]}
  # A creation can't be limited to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenbin-controller, namespace: tenbin-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenbin-controller}
subjects: [{kind: ServiceAccount, name: tenbin-controller, namespace: tenbin-system}]
---
# Part of `edit` and `admin`, which also have all of `view`. Tenants may only read their instances.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenbin-tenant
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, backendtlspolicies, referencegrants]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [loadbalancing.cycloud.jp]
    resources: [cycloudgatewaypolicies]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [tenbin.example]
    resources: [identitypolicies]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [network.loadbalancing.cycloud.jp], resources: [gatewayinstances], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenbin-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, backendtlspolicies, referencegrants]
    verbs: [get, list, watch]
  - {apiGroups: [loadbalancing.cycloud.jp], resources: [cycloudgatewaypolicies], verbs: [get, list, watch]}
  - {apiGroups: [tenbin.example], resources: [identitypolicies], verbs: [get, list, watch]}
  - {apiGroups: [network.loadbalancing.cycloud.jp], resources: [gatewayinstances], verbs: [get, list, watch]}
