{{- /* policies.yaml restricts the write verbs that these roles grant. docs/security.md describes both. */}}
{{- $backend := include "cleat.backend" . | fromYaml }}
{{- if and $backend.keySecrets (not (.Values.azureFile).keyNamespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "cleat.keyNamespace" . | quote }}
  labels:
    {{- include "cleat.labels" . | nindent 4 }}
  annotations:
    # Volumes need its Secrets after an uninstall, with either driver.
    helm.sh/resource-policy: keep
{{- end }}
{{- if dig "create" true (.Values.rbac | default dict) }}
{{- $controller := dict "root" . "component" "controller" }}
{{- $node := dict "root" . "component" "node" }}
{{- $roles := list
  (merge (dict "rules" (include "cleat.rules.controller" .)) $controller)
  (merge (dict "namespace" .Release.Namespace "rules" (include "cleat.rules.leases" $backend.driverName)) $controller)
  (merge (dict "rules" (include "cleat.rules.node" .)) $node)
}}
{{- if and (hasPrefix "azure-" .Values.backend) (not .Values.cloudConfig.secret) (not .Values.cloudConfig.hostPath) }}
{{- $roles = append $roles (merge (dict "namespace" "kube-system" "suffix" "-config" "rules" (include "cleat.rules.azureConfig" .)) $controller) }}
{{- end }}
{{- if $backend.perNode }}
{{- $roles = append $roles (merge (dict "namespace" .Release.Namespace "rules" (include "cleat.rules.capacity" .)) $node) }}
{{- else }}
{{- /* Kubernetes stores the events of nodes in the namespace "default". */}}
{{- $roles = append $roles (merge (dict "namespace" "default" "suffix" "-events" "rules" (include "cleat.rules.events" .)) $node) }}
{{- end }}
{{- if $backend.keySecrets }}
{{- range include "cleat.secretNamespaces" . | splitList "," }}
{{- $scope := dict "namespace" (eq . "*" | ternary "" .) "suffix" "-keys" }}
{{- $roles = append $roles (merge (dict "rules" (include "cleat.rules.keySecrets" (list "get" "create"))) $scope $controller) }}
{{- $roles = append $roles (merge (dict "rules" (include "cleat.rules.keySecrets" (list "get"))) $scope $node) }}
{{- end }}
{{- end }}
{{- if $backend.locksVolumes }}
{{- $roles = append $roles (merge (dict "namespace" .Release.Namespace "suffix" "-locks" "rules" (include "cleat.rules.volumeLocks" .)) $node) }}
{{- end }}
{{- range $roles }}
{{ include "cleat.role" . }}
{{- end }}
{{- end }}
