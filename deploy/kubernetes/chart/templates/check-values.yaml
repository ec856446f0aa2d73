{{- /* Checks that the schema cannot express with a clear message. This renders nothing. */}}
{{- range $label := list "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "cleat.csi/node-group" }}
{{- if hasKey ($.Values.customLabels | default dict) $label }}
{{- fail (printf "customLabels cannot set %s, which the chart's selectors use" $label) }}
{{- end }}
{{- end }}
{{- $accountName := include "cleat.serviceAccountName" (list . "node") }}
{{- if eq $accountName (include "cleat.serviceAccountName" (list . "controller")) }}
{{- fail (printf "the controller and the node plugin both use the ServiceAccount %q, which would give every node the controller's permissions" $accountName) }}
{{- end }}
