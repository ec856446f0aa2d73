{{- range .Values.extraObjects }}
{{- $object := deepCopy . }}
{{- $_ := set $object.metadata "labels" (merge dict ($object.metadata.labels | default dict) (include "cleat.labels" $ | fromYaml)) }}
---
{{ toYaml $object }}
{{- end }}
