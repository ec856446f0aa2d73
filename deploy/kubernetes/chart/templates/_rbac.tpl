{{/*
A role and its binding to a component's service account. Takes root, component and rules. With a namespace it is a
Role, and otherwise a ClusterRole. suffix distinguishes the roles of one component.
*/}}
{{- define "cleat.role" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := print (include "cleat.componentName" (list .root .component)) (.suffix | default "") -}}
{{- $metadata := dict "name" $name "labels" (include "cleat.labels" .root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
{{- $account := include "cleat.serviceAccountName" (list .root .component) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end -}}

{{/* The rules of the provisioner and the snapshotter, in the controller or on a node. */}}
{{- define "cleat.rules.provisioning" }}
# Provisioner
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get]}
{{- if .Values.snapshots }}
# Snapshotter
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list, watch, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- end }}

{{- define "cleat.rules.controller" }}
{{- $backend := include "cleat.backend" . | fromYaml }}
# Resizer
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
{{- if not $backend.resizerOnly }}
# Topology and attachments, for the sidecars and cleat
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes, volumeattachments], verbs: [get, list, watch]}
{{- if $backend.csiDriver.attachRequired }}
# Attacher
- {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [patch]}
{{- end }}
{{- if not $backend.static }}
# cleat looks up a snapshot whose deletion it cannot confirm.
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list]}
{{- include "cleat.rules.provisioning" . }}
{{- end }}
{{- end }}
{{- if $backend.stuckTaint }}
# The taint for stuck attaches
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
# cleat doctor
- {apiGroups: [storage.k8s.io], resources: [csidrivers], resourceNames: [{{ quote $backend.driverName }}], verbs: [get]}
{{- if (.Values.rbac).doctor }}
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, storageclasses, volumeattachments], verbs: [get, list]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
{{- end }}
{{- end }}

{{/* The release namespace may hold the control plane's leases, so the sidecars get only their own. Takes the driver name. */}}
{{- define "cleat.rules.leases" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames:
    {{- range list "" "external-attacher-leader-" "external-resizer-" "external-snapshotter-leader-" }}
    - {{ print . (replace "." "-" $) | quote }}
    {{- end }}
  verbs: [get, update]
{{- end }}

{{- define "cleat.rules.azureConfig" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [azure-cloud-provider], verbs: [get]}
{{- end }}

{{/* Takes a list of verbs. */}}
{{- define "cleat.rules.keySecrets" }}
- {apiGroups: [""], resources: [secrets], verbs: [{{ join ", " . }}]}
{{- end }}

{{- define "cleat.rules.capacity" }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, update, delete]}
# The provisioner reads its own pod, which owns those objects.
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}

{{- define "cleat.rules.node" }}
{{- $backend := include "cleat.backend" . | fromYaml }}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
{{- if $backend.startupTaint }}
# The start-up taint
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- else if $backend.waitForUnstage }}
# cleat pre-stop
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if $backend.perNode }}
{{- include "cleat.rules.provisioning" . }}
{{- end }}
{{- end }}

{{- define "cleat.rules.events" }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{/* The namespace of Azure File's key Secrets, for classes that set no secretNamespace. */}}
{{- define "cleat.keyNamespace" -}}
{{- (.Values.azureFile).keyNamespace | default (printf "%s-keys" (include "cleat.fullname" . | replace "." "-")) -}}
{{- end -}}

{{/* The comma-separated namespaces in which Azure File's plugins may read Secrets, or * for all. */}}
{{- define "cleat.secretNamespaces" -}}
{{- $namespaces := prepend ((.Values.azureFile).secretNamespaces | default list) (include "cleat.keyNamespace" .) -}}
{{- has "*" $namespaces | ternary "*" (uniq $namespaces | join ",") -}}
{{- end -}}
