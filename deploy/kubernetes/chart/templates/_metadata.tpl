{{/*
Names and labels. Under `helm upgrade --reuse-values`, Helm replaces values.yaml with the previous chart's, so
every template must accept a missing key: write `(.Values.parent).child`, or use `dig` if the default is not empty.
*/}}

{{/* The prefix of every object's name. Takes the root context. */}}
{{- define "cleat.fullname" -}}
{{- .Values.fullnameOverride | default .Release.Name -}}
{{- end -}}

{{/* The name of a component's objects. Takes a list of the root context and the component. */}}
{{- define "cleat.componentName" -}}
{{- include "cleat.fullname" (first .) }}-{{ last . -}}
{{- end -}}

{{/* Takes a list of the root context and "controller" or "node". */}}
{{- define "cleat.serviceAccountName" -}}
{{- get (first .).Values (last .) | dig "serviceAccount" "name" "" | default (include "cleat.componentName" .) -}}
{{- end -}}

{{/* The labels that select all pods of the release. Selectors are immutable, so these must never change. */}}
{{- define "cleat.releaseSelector" -}}
app.kubernetes.io/name: cleat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The labels that select a component's pods. Takes a list of the root context and the component. */}}
{{- define "cleat.selector" -}}
{{ include "cleat.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* The labels of every object, including customLabels. Takes the root context. */}}
{{- define "cleat.labels" -}}
{{- merge (include "cleat.releaseSelector" . | fromYaml) (.Values.customLabels | default dict) | toYaml -}}
{{- end -}}

{{/* The labels of a component's objects. Takes a list of the root context and the component. */}}
{{- define "cleat.componentLabels" -}}
{{- merge (include "cleat.selector" . | fromYaml) (include "cleat.labels" (first .) | fromYaml) | toYaml -}}
{{- end -}}

{{/* "true" if this release owns an object, or else empty. Takes a list of the root context and an object from lookup. */}}
{{- define "cleat.isReleaseObject" -}}
{{- $release := (first .).Release -}}
{{- $annotations := (last .).metadata.annotations | default dict -}}
{{- $hasName := eq (get $annotations "meta.helm.sh/release-name") $release.Name -}}
{{- if and $hasName (eq (get $annotations "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end -}}
{{- end -}}

{{/*
"true" if a Deployment or DaemonSet selects this release's pods, or else empty. Unlike its name, its selector does not
depend on values. Takes a list of the root context and an object from lookup.
*/}}
{{- define "cleat.isReleaseWorkload" -}}
{{- $root := first . -}}
{{- $workload := last . -}}
{{- $selector := pick (dig "spec" "selector" "matchLabels" dict $workload) "app.kubernetes.io/name" "app.kubernetes.io/instance" -}}
{{- $hasSelector := deepEqual $selector (include "cleat.releaseSelector" $root | fromYaml) -}}
{{- if and $hasSelector (eq $workload.metadata.namespace $root.Release.Namespace) }}true{{ end -}}
{{- end -}}
