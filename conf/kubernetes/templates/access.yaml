{{- range list "rbac.yaml" "admission.yaml" }}
---
{{ $.Files.Get . | replace "namespace: tenbin-system" (printf "namespace: %q" $.Release.Namespace) | replace ":tenbin-system:" (printf ":%s:" $.Release.Namespace) }}
{{- end }}
