{{- $own := .Values.proxy | default dict }}
{{- if $own.enabled }}
{{- if not $own.chassis }}{{ fail "proxy.chassis must list the prefixes that the chassis connect from" }}{{ end }}
{{- $text := .Files.Get "proxy.yaml" | replace "namespace: tenbin-system" (printf "namespace: %q" .Release.Namespace) }}
{{- $text = replace `["192.0.2.64/28"]` (toJson $own.chassis) $text }}
{{- $text = replace "threads = 2" (printf "threads = %d" (int64 $own.threads)) $text }}
{{- $text = replace "grace_seconds = 60" (printf "grace_seconds = %d" (int64 $own.graceSeconds)) $text }}
{{- $objects := splitList "\n---\n" $text }}
{{- range $objects }}
{{- $object := fromYaml . }}
{{- if eq $object.kind "Deployment" }}
{{- $pod := $object.spec.template }}
{{- $_ := set $object.spec "replicas" $own.replicas }}
{{- $_ = set $pod.metadata "annotations" (merge (dict "tenbin.example/config" (first $objects | sha256sum)) $own.podAnnotations) }}
{{- $_ = set $pod.spec "terminationGracePeriodSeconds" (add $own.graceSeconds 15) }}
{{- range $name, $value := merge (pick $own "nodeSelector" "tolerations") (pick $.Values "imagePullSecrets") }}
{{- with $value }}{{ $_ = set $pod.spec $name . }}{{ end }}
{{- end }}
{{- $container := first $pod.spec.containers }}
{{- $_ = set $container "image" (printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion)) }}
{{- $_ = set $container "resources" $own.resources }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
