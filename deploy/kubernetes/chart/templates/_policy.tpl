{{/*
A ValidatingAdmissionPolicy and its binding, for restrictions that RBAC cannot express. Takes a list of the root
context, the component, a name suffix, and the name of the template that renders the rest of the spec. That template
gets the backend's settings with root and accountCondition, which matches the component's service account.

The expressions must compile on Kubernetes 1.30: optional types and the string extensions are available, but
two-variable comprehensions are not.
*/}}
{{- define "cleat.policy" -}}
{{- $root := index . 0 -}}
{{- $component := list $root (index . 1) -}}
{{- $name := print (include "cleat.componentName" $component) (index . 2) -}}
{{- $user := printf "system:serviceaccount:%s:%s" $root.Release.Namespace (include "cleat.serviceAccountName" $component) -}}
{{- $condition := printf "{name: service-account, expression: 'request.userInfo.username == %q'}" $user -}}
{{- $context := merge (dict "root" $root "accountCondition" $condition) (include "cleat.backend" $root | fromYaml) -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "cleat.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- include (index . 3) $context | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "cleat.labels" $root | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end -}}

{{/* Matches a service account's requests. Takes a list of a policy's context, the API group, the resources and the operations. */}}
{{- define "cleat.policy.match" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [{{ index . 1 | quote }}], apiVersions: ["*"], resources: [{{ index . 2 }}], operations: [{{ index . 3 }}]}
matchConditions:
  - {{ (first .).accountCondition }}
{{- end -}}

{{/* The variable with the node name of a pod-bound token. For any other token it is a string that is no node's name. */}}
{{- define "cleat.policy.nodeVariable" -}}
name: node
expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue(["(no node)"])[0]
{{- end -}}

{{/* CEL: an update changes none of these fields. Takes a list of paths. */}}
{{- define "cleat.cel.unchanged" -}}
{{- range $index, $path := . }}
{{ if $index }}&& {{ end }}object.{{ $path }} == oldObject.{{ $path }}
{{- end }}
{{- end -}}

{{/* CEL: an update changes no annotation but this one. */}}
{{- define "cleat.cel.onlyAnnotation" -}}
{{- range list "object" "oldObject" }}
{{ if eq . "oldObject" }}&& {{ end }}{{ . }}.metadata.?annotations.orValue({}).all(key, key == {{ quote $ }}
  || object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
{{- end }}
{{- end -}}

{{/* CEL: an update adds or removes no finalizer but this one. */}}
{{- define "cleat.cel.onlyFinalizer" }}
object.metadata.?finalizers.orValue([]).filter(name, name != {{ quote . }})
  == oldObject.metadata.?finalizers.orValue([]).filter(name, name != {{ quote . }})
{{- end -}}

{{/* CEL: an update changes nothing in a Node but its taints. */}}
{{- define "cleat.cel.onlyTaints" -}}
{{- include "cleat.cel.unchanged" (list "spec.?unschedulable" "spec.?providerID" "spec.?podCIDRs" "metadata.?labels" "metadata.?annotations" "metadata.?finalizers" "metadata.?ownerReferences") -}}
{{- end -}}

{{/* CEL: an event is about the token's node. */}}
{{- define "cleat.cel.isOwnNodeEvent" -}}
object.involvedObject.?kind.orValue("") == "Node"
&& object.involvedObject.?name.orValue("") == variables.node && object.involvedObject.?uid.orValue("") == variables.node
{{- end -}}

{{- define "cleat.policy.startupTaint" }}
{{ include "cleat.policy.match" (list . "" "nodes" "UPDATE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
validations:
  - message: a node plugin may change only its own node
    expression: object.metadata.name == variables.node
  - message: a node plugin may only remove the taint {{ .startupTaint }}
    expression: >-
      object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != "{{ .startupTaint }}")
      && {{ include "cleat.cel.onlyTaints" . | indent 6 | trim }}
{{- end }}

{{- define "cleat.policy.nodeEvents" }}
{{ include "cleat.policy.match" (list . "" "events" "CREATE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
validations:
  - message: a node plugin may record events only of its own node
    expression: >-
      {{ include "cleat.cel.isOwnNodeEvent" . | indent 6 | trim }}
{{- end }}
