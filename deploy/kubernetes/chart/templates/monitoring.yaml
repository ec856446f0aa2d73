{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "cleat.releaseSelector" . | fromYaml) ($monitoring.labels | default dict) (include "cleat.labels" . | fromYaml) }}
{{- $metadata := dict "name" (include "cleat.fullname" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cleat.releaseSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: health
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if $monitoring.alerts }}
{{- $own := printf "driver_name=%q" (include "cleat.backend" . | fromYaml).driverName }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace `driver_name=~".+"` $own | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cleat.fullname" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  cleat.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
