apiVersion: apps/v1
kind: Deployment
metadata: {name: tenbin-controller, namespace: tenbin-system}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: tenbin-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: tenbin-controller}}
    spec:
      serviceAccountName: tenbin-controller
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: tenbin-controller}}
      containers:
        - name: controller
          image: tenbin-controller
          args: [run, --zone=lb.example]
          ports:
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353}
            - {name: http, containerPort: 9465}
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          # A stuck watch must not take every replica out of DNS.
          readinessProbe: {httpGet: {path: "/readyz?exclude=watches", port: http}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Delegate the zone to this, or better to secondaries that transfer from it.
apiVersion: v1
kind: Service
metadata: {name: tenbin-dns, namespace: tenbin-system}
spec:
  selector: {app.kubernetes.io/name: tenbin-controller}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
