{{/* The fields that the controller's and the node plugin's pods have in common. */}}

{{/* A pod's metadata. Takes root, component and values. */}}
{{- define "cleat.podMetadata" -}}
{{- $selector := include "cleat.selector" (list .root .component) | fromYaml -}}
{{- $labels := include "cleat.labels" .root | fromYaml -}}
labels:
  {{- merge $selector (.values.groupLabels | default dict) (.values.podLabels | default dict) $labels | toYaml | nindent 2 }}
annotations:
  {{- merge dict (.values.podAnnotations | default dict) (dict "kubectl.kubernetes.io/default-container" "cleat") | toYaml | nindent 2 }}
{{- end -}}

{{/* Fields of a pod's spec. Takes root, component, values, and the default priorityClassName and securityContext. */}}
{{- define "cleat.podSpec" -}}
serviceAccountName: {{ include "cleat.serviceAccountName" (list .root .component) | quote }}
{{- with dig "priorityClassName" .priorityClassName .values }}
priorityClassName: {{ quote . }}
{{- end }}
enableServiceLinks: false
{{- with .values.dnsPolicy }}
dnsPolicy: {{ . }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.values.nodeSelector | default dict) | toJson }}
securityContext: {{ include "cleat.override" (list .securityContext .values.securityContext) }}
{{- end -}}

{{/* Fields of the cleat container. Takes root, values, port, hostNetwork and the default securityContext. */}}
{{- define "cleat.container" -}}
{{- $httpGet := dict "path" "/healthz" "port" "health" -}}
{{- if .hostNetwork }}{{ $_ := set $httpGet "host" "127.0.0.1" }}{{ end -}}
{{ include "cleat.image" .root }}
command: [cleat, serve]
{{- with .values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
ports:
  - {name: health, containerPort: {{ .port }}}
{{- /* The thresholds are high because a restart on an overloaded node would interrupt fsck. */}}
startupProbe:
  httpGet: {{ toJson $httpGet }}
  periodSeconds: 2
  timeoutSeconds: 10
  failureThreshold: 300
livenessProbe:
  httpGet: {{ toJson $httpGet }}
  periodSeconds: 30
  timeoutSeconds: 20
  failureThreshold: 5
securityContext: {{ include "cleat.override" (list .securityContext .values.containerSecurityContext) }}
resources: {{ toJson .values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* The items of args that every `cleat serve` ends with. Takes root, values, port, hostNetwork and args. */}}
{{- define "cleat.commonArgs" -}}
{{- $monitoring := .root.Values.monitoring -}}
{{- $loopbackOnly := and .hostNetwork (not $monitoring.exposeNodes) (not $monitoring.podMonitor) -}}
- --http-endpoint={{ if $loopbackOnly }}127.0.0.1{{ end }}:{{ .port }}
{{- with .root.Values.logLevel }}
- --v={{ . }}
{{- end }}
{{- range .values.extraArgs }}
{{- if regexMatch "^--(backend|driver-name)(=|$)" . }}
{{- fail (printf "extraArgs cannot contain %q: use the values backend and driverName" .) }}
{{- end }}
{{- end }}
{{- range concat (.args | default list) (.values.extraArgs | default list) }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{- define "cleat.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "cleat.nodeName" -}}
valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end -}}

{{/*
A DaemonSet's affinity as JSON, restricted to the nodes that match none of excludedSelectors. Takes an item of
cleat.daemonSets. A node fails to match a selector if any one label differs. Terms are ORed and their expressions are
ANDed, so each selector replaces every term with one copy for each of its labels.
*/}}
{{- define "cleat.nodeAffinity" -}}
{{- $affinity := .affinity | default dict -}}
{{- if .excludedSelectors -}}
{{- $requiredKey := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict -}}
{{- $terms := dig $requiredKey "nodeSelectorTerms" (list dict) $nodeAffinity -}}
{{- range $selector := .excludedSelectors -}}
{{- $restrictedTerms := list -}}
{{- range $term := $terms -}}
{{- range $key, $value := $selector -}}
{{- $expressions := append ($term.matchExpressions | default list) (dict "key" $key "operator" "NotIn" "values" (list $value)) -}}
{{- $restrictedTerms = append $restrictedTerms (set (deepCopy $term) "matchExpressions" $expressions) -}}
{{- end -}}
{{- end -}}
{{- $terms = $restrictedTerms -}}
{{- end -}}
{{- $_ := set $affinity "nodeAffinity" (set $nodeAffinity $requiredKey (dict "nodeSelectorTerms" $terms)) -}}
{{- end -}}
{{- toJson $affinity -}}
{{- end -}}

{{/* Non-empty if a workload's pods use a host port. Takes a list of an object from lookup and the port. */}}
{{- define "cleat.usesHostPort" -}}
{{- $pod := (first .).spec.template.spec -}}
{{- range $pod.containers -}}
{{- range .ports -}}
{{- if eq (empty $pod.hostNetwork | ternary .hostPort .containerPort | int) (last $ | int) }}true{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
