{{- $args := list "run" (printf "--zone=%s" .Values.zone) }}
{{- if ne .Release.Namespace "tenbin-system" }}{{ $args = append $args (printf "--namespace=%s" .Release.Namespace) }}{{ end }}
{{- range .Values.nameservers }}{{ $args = append $args (printf "--nameserver=%s" .) }}{{ end }}
{{- range .Values.secondaries }}{{ $args = append $args (printf "--secondary=%s" .) }}{{ end }}
{{- with .Values.defaultServiceClass }}{{ $args = append $args (printf "--default-service-class=%s" .) }}{{ end }}
{{- with .Values.vipsPerNamespace }}{{ $args = append $args (printf "--vips-per-namespace=%d" (int64 .)) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenbin-controller, namespace: {{ quote .Release.Namespace }}}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app.kubernetes.io/name: tenbin-controller}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tenbin-controller}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: tenbin-controller
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      {{- range $name, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $name }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: tenbin-controller}}
      containers:
        - name: controller
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: {{ concat $args .Values.extraArgs | toJson }}
          ports:
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353}
            - {name: http, containerPort: 9465}
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          readinessProbe: {httpGet: {path: "/readyz?exclude=watches", port: http}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata: {name: tenbin-dns, namespace: {{ quote .Release.Namespace }}}
spec:
  {{- with .Values.dnsService }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector: {app.kubernetes.io/name: tenbin-controller}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
