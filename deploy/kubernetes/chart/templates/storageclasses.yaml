{{- $classes := .Values.storageClasses | default list }}
{{- if .Values.storageClass.create }}
{{- $classes = prepend $classes (set (deepCopy .Values.storageClass) "name" (include "cleat.storageClassName" .)) }}
{{- end }}
{{- include "cleat.checkClassNames" (list $classes "storageClass") }}
{{- range $classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "cleat.classFields" (dict "root" $ "class" . "driverField" "provisioner" "defaultAnnotation" "storageclass.kubernetes.io/is-default-class") }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true . }}
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
{{- with .mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- end }}
