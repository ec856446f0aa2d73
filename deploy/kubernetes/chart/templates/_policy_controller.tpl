{{/* The admission policies of the controller's service account. See "cleat.policy" for their context. */}}

{{- define "cleat.policy.stuckTaint" }}
{{ include "cleat.policy.match" (list . "" "nodes" "UPDATE") }}
validations:
  - message: the controller may only add or remove the taint {{ .stuckTaint }}:NoSchedule
    expression: >-
      object.spec.?taints.orValue([]).filter(t, t.key != "{{ .stuckTaint }}")
        == oldObject.spec.?taints.orValue([]).filter(t, t.key != "{{ .stuckTaint }}")
      && object.spec.?taints.orValue([]).all(t, t.key != "{{ .stuckTaint }}" || t.effect == "NoSchedule")
      && {{ include "cleat.cel.onlyTaints" . | indent 6 | trim }}
{{- end }}

{{- define "cleat.policy.controllerVolumes" }}
{{ include "cleat.policy.match" (list . "" "persistentvolumes" "CREATE, UPDATE, DELETE") }}
variables:
  - name: volume
    expression: 'request.operation == "CREATE" ? object : oldObject'
validations:
  - message: the controller may write only PersistentVolumes of {{ .driverName }}
    expression: >-
      variables.volume.spec.?csi.?driver.orValue("") == "{{ .driverName }}"
      {{- with .inTreeField }} || has(variables.volume.spec.{{ . }}){{ end }}
  {{- if .resizerOnly }}
  {{- $fixed := list "spec.?claimRef" "spec.?persistentVolumeReclaimPolicy" "spec.?storageClassName" "spec.?accessModes" "spec.?mountOptions" "spec.?nodeAffinity" "spec.?csi" }}
  - message: the resizer may change only the capacity and the VolumeAttributesClass of a PersistentVolume
    expression: >-
      {{ include "cleat.cel.unchanged" (concat $fixed (list "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences")) | indent 6 | trim }}
      && {{ include "cleat.cel.onlyAnnotation" "volume.alpha.kubernetes.io/pre-resize-capacity" | indent 6 | trim }}
  {{- end }}
{{- end }}

{{/* A write to the status subresource can also change a claim's metadata. */}}
{{- define "cleat.policy.claimStatus" }}
{{ include "cleat.policy.match" (list . "" "persistentvolumeclaims/status" "UPDATE") }}
validations:
  - message: the resizer may change only the status of a claim
    expression: >-
      {{ include "cleat.cel.unchanged" (list "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences") | indent 6 | trim }}
      && {{ include "cleat.cel.onlyAnnotation" "volume.kubernetes.io/node-expansion-not-required" | indent 6 | trim }}
{{- end }}

{{/* Kubernetes fills a Secret of the service account type with a token, which the controller could then read. */}}
{{- define "cleat.policy.keySecrets" }}
{{ include "cleat.policy.match" (list . "" "secrets" "CREATE") }}
validations:
  - message: the controller may create only Opaque Secrets with the keys azurestorageaccountname and azurestorageaccountkey
    expression: >-
      object.type == "Opaque" && has(object.data) && size(object.data) == 2
      && "azurestorageaccountname" in object.data && "azurestorageaccountkey" in object.data
{{- end }}
