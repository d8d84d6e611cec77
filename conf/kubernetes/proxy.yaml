# A pool of proxies, for a ProxyPool with `serviceRef: {name: tenbin-proxy}`. The chart has it too.
apiVersion: v1
kind: ConfigMap
metadata: {name: tenbin-proxy, namespace: tenbin-system}
data:
  # proxy_protocol_from: each label's nat_addresses, and the addresses of the chassis's ports.
  proxy.toml: |
    state_dir = "/var/lib/tenbin-proxy"
    threads = 2

    [[listen]]
    address = "[::]:7080"
    proxy_protocol_from = ["192.0.2.64/28"]

    [api]
    listen = "[::]:7443"
    certificate = "/etc/tenbin-api/tls.crt"
    key = "/etc/tenbin-api/tls.key"
    token_file = "/etc/tenbin-api/token"

    [metrics]
    listen = "[::]:9466"

    [stop]
    notice_seconds = 10
    grace_seconds = 60
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenbin-proxy, namespace: tenbin-system}
spec:
  replicas: 2
  # The chassis must have probed a new proxy before an old one stops.
  minReadySeconds: 5
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app.kubernetes.io/name: tenbin-proxy}}
  template:
    metadata: {labels: {app.kubernetes.io/name: tenbin-proxy}}
    spec:
      # A proxy never talks to Kubernetes.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than notice_seconds and grace_seconds together.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: tenbin-proxy}}
      containers:
        - name: proxy
          image: tenbin-controller
          command: [/usr/bin/tenbin-proxy, --config=/etc/tenbin/proxy.toml]
          env: [{name: TENBIN_PROXY__NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          ports:
            - {name: traffic, containerPort: 7080}
            - {name: api, containerPort: 7443}
            - {name: metrics, containerPort: 9466}
          livenessProbe: {httpGet: {path: /livez, port: metrics}}
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2}
          resources: {requests: {cpu: 500m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tenbin, readOnly: true}
            - {name: api, mountPath: /etc/tenbin-api, readOnly: true}
            - {name: state, mountPath: /var/lib}
      volumes:
        - {name: config, configMap: {name: tenbin-proxy}}
        - name: api
          projected:
            sources:
              - secret: {name: tenbin-proxy-api}
              - secret: {name: tenbin-proxy, items: [{key: token, path: token}]}
        # In memory, since the sites hold tenants' keys.
        - {name: state, emptyDir: {medium: Memory}}
---
# Only its EndpointSlices are used.
apiVersion: v1
kind: Service
metadata: {name: tenbin-proxy, namespace: tenbin-system}
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  selector: {app.kubernetes.io/name: tenbin-proxy}
  ports: [{name: metrics, port: 9466}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tenbin-proxy, namespace: tenbin-system}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: tenbin-proxy}}
