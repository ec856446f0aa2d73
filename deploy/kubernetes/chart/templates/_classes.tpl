{{/* The name of the release's StorageClass. Takes the root context. */}}
{{- define "cleat.storageClassName" -}}
{{- .Values.storageClass.name | default .Release.Name -}}
{{- end -}}

{{/*
The metadata, driver and parameters of a StorageClass or VolumeSnapshotClass. Takes root, class, driverField and
defaultAnnotation.
*/}}
{{- define "cleat.classFields" -}}
{{- $class := .class -}}
{{- $driverName := (include "cleat.backend" .root | fromYaml).driverName -}}
{{- if ne (get $class .driverField | default $driverName) $driverName -}}
{{- fail (printf "class %q has %s %q, but this release's driver name is %q" $class.name .driverField (get $class .driverField) $driverName) -}}
{{- end -}}
{{- $annotations := deepCopy ($class.annotations | default dict) -}}
{{- if $class.default }}{{ $_ := set $annotations .defaultAnnotation "true" }}{{ end -}}
metadata:
  name: {{ quote $class.name }}
  labels:
    {{- merge (include "cleat.releaseSelector" .root | fromYaml) ($class.labels | default dict) (include "cleat.labels" .root | fromYaml) | toYaml | nindent 4 }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{ .driverField }}: {{ quote $driverName }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{- if and (eq (lower $key) "mountpermissions") $value (not (kindIs "string" $value)) }}
  {{- fail (printf "class %q: quote the parameter %s, because YAML converts an octal number such as 0777 to decimal" $class.name $key) }}
  {{- end }}
  {{- /* quote alone would format a large number with an exponent. */}}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* Fails if two classes have the same name. Takes a list of the classes and the name of the release's own class's value. */}}
{{- define "cleat.checkClassNames" -}}
{{- $names := list -}}
{{- range first . -}}
{{- if has .name $names -}}
{{- fail (printf "two classes have the name %q: rename one, or set %s.create=false if one is the release's own" .name (last $)) -}}
{{- end -}}
{{- $names = append $names .name -}}
{{- end -}}
{{- end -}}
