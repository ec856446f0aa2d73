{{/* The iSCSI node plugin records its locks, and the WWID of each volume, in Leases. */}}
{{- define "cleat.rules.volumeLocks" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, delete]}
{{- end }}

{{- define "cleat.policy.volumeLocks" }}
{{ include "cleat.policy.match" (list . "coordination.k8s.io" "leases" "CREATE, DELETE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
  - name: lease
    expression: 'request.operation == "CREATE" ? object : oldObject'
validations:
  - message: a node plugin may write only Leases that its own node holds
    expression: variables.lease.?spec.?holderIdentity.orValue("") == variables.node
  - message: a node plugin may only create or delete a lock, or create a WWID record
    expression: >-
      variables.lease.metadata.name.startsWith("cleat-iscsi-lock-")
      || request.operation == "CREATE" && variables.lease.metadata.name.startsWith("cleat-iscsi-wwid-")
{{- end }}
