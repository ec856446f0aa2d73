{{- $backend := include "cleat.backend" . | fromYaml }}
{{- $apiVersion := "snapshot.storage.k8s.io/v1" }}
{{- $classes := .Values.volumeSnapshotClasses | default list }}
{{- $hasSnapshotter := and .Values.snapshots (not $backend.static) }}
{{- if and $classes (not $hasSnapshotter) }}
{{- fail "volumeSnapshotClasses needs snapshots=true and a backend other than iscsi and flex" }}
{{- end }}
{{- $class := deepCopy (.Values.volumeSnapshotClass | default dict) }}
{{- if and $hasSnapshotter (dig "create" true $class) (.Capabilities.APIVersions.Has $apiVersion) }}
{{- $_ := set $class "name" ($class.name | default .Release.Name) }}
{{- $_ = set $class "parameters" (include "cleat.override" (list ($backend.snapshotParameters | default dict) $class.parameters) | fromJson) }}
{{- /* Helm would fail on an existing class with this name that the release does not own. */}}
{{- $existing := lookup $apiVersion "VolumeSnapshotClass" "" $class.name }}
{{- if or (not $existing) (include "cleat.isReleaseObject" (list . $existing)) }}
{{- $classes = prepend $classes $class }}
{{- end }}
{{- end }}
{{- include "cleat.checkClassNames" (list $classes "volumeSnapshotClass") }}
{{- range $classes }}
---
apiVersion: {{ $apiVersion }}
kind: VolumeSnapshotClass
{{ include "cleat.classFields" (dict "root" $ "class" . "driverField" "driver" "defaultAnnotation" "snapshot.storage.kubernetes.io/is-default-class") }}
deletionPolicy: {{ .deletionPolicy | default "Delete" }}
{{- end }}
