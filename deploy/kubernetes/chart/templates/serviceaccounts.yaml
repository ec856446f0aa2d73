{{- range $component := list "controller" "node" }}
{{- $values := get $.Values $component }}
{{- if dig "serviceAccount" "create" true $values }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "cleat.serviceAccountName" (list $ $component) | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "cleat.labels" $ | nindent 4 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
