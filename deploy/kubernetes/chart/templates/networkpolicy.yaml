{{- if (.Values.networkPolicy).enabled }}
{{- $values := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cleat.componentName" (list . "controller") }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "cleat.componentLabels" (list . "controller") | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cleat.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress{{ if $values.egress }}, Egress{{ end }}]
  {{- /* Probes need no rule: traffic from a pod's own node is always allowed. */}}
  {{- with $values.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: health, protocol: TCP}]
  {{- end }}
  {{- with $values.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
