{{- $budget := .Values.controller.podDisruptionBudget | default dict }}
{{- if dig "enabled" true $budget }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "cleat.componentName" (list . "controller") }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "cleat.componentLabels" (list . "controller") | nindent 4 }}
spec:
  {{- /* toString distinguishes 0 from the empty default. */}}
  {{- if dig "minAvailable" "" $budget | toString }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget | toJson }}
  {{- end }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy | default "AlwaysAllow" }}
  selector:
    matchLabels:
      {{- include "cleat.selector" (list . "controller") | nindent 6 }}
{{- end }}
