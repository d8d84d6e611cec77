# A tenant's part: a name with a certificate, behind sign-in. It needs a Service named wiki, and
#   kubectl create secret generic wiki --from-file=client-secret
# The issuer must know the redirect URI https://wiki.NAMESPACE.ZONE/.tenbin/callback.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: wiki
  annotations: {tenbin.example/sign-in: required}   # closed for as long as it has no policy
spec:
  gatewayClassName: application
  listeners:
    - {name: https, protocol: HTTPS, port: 443, tls: {options: {tenbin.example/acme: "true"}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: wiki}
spec:
  parentRefs: [{name: wiki}]
  rules: [{backendRefs: [{name: wiki, port: 80}]}]
---
apiVersion: tenbin.example/v1
kind: IdentityPolicy
metadata: {name: wiki}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: wiki}]
  issuer: https://login.shop.example
  clientId: wiki
  clientSecretRef: {name: wiki}
  allow: {domains: [shop.example]}
