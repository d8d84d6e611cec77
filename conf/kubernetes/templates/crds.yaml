{{- if .Values.installCRDs }}
{{- range .Files.Get "crds.yaml" | splitList "---\n" | compact }}
{{- $crd := fromYaml . }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
