# The DNS zone under which Gateways and Services get their names.
zone: lb.example
# Each NAME or NAME=ADDRESS. By default ns.ZONE.
nameservers: []
# Servers that may transfer the zone, each ADDRESS or ADDRESS:PORT.
secondaries: []
# The GatewayClass for Services of type LoadBalancer that have no loadBalancerClass.
defaultServiceClass: ""
# The most VIPs that one namespace may hold. 0 sets no such limit.
vipsPerNamespace: 0
# Other flags of `tenbin-controller run`.
extraArgs: []

# Where you pushed what scripts/image builds. The tag is the chart's appVersion by default.
image:
  repository: tenbin-controller
  tag: ""
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 100m, memory: 256Mi}
nodeSelector: {}
tolerations: []
podAnnotations: {}

# More of the spec of the Service tenbin-dns, such as its type.
dnsService: {}

# Proxies for HTTP, gRPC and TLS. docs/proxy-pools.md has the Secrets and the ProxyPool that they need.
proxy:
  enabled: false
  # Prefixes with each label's nat_addresses, and the addresses of the chassis's ports. Whoever
  # connects from there is believed about the client's address.
  chassis: []
  replicas: 2
  threads: 2
  # How long requests get to finish when a proxy stops.
  graceSeconds: 60
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# Tenbin's CRDs are upgraded with the chart, and stay when it is uninstalled.
installCRDs: true
