{{- $backend := include "cleat.backend" . | fromYaml }}
{{ include "cleat.policy" (list . "controller" "-volumes" "cleat.policy.controllerVolumes") }}
{{- if $backend.resizerOnly }}
{{ include "cleat.policy" (list . "controller" "-claims" "cleat.policy.claimStatus") }}
{{- end }}
{{- if $backend.stuckTaint }}
{{ include "cleat.policy" (list . "controller" "" "cleat.policy.stuckTaint") }}
{{- end }}
{{- if $backend.keySecrets }}
{{ include "cleat.policy" (list . "controller" "-keys" "cleat.policy.keySecrets") }}
{{- end }}
{{- if $backend.startupTaint }}
{{ include "cleat.policy" (list . "node" "" "cleat.policy.startupTaint") }}
{{- end }}
{{- if $backend.locksVolumes }}
{{ include "cleat.policy" (list . "node" "-locks" "cleat.policy.volumeLocks") }}
{{- end }}
{{- if $backend.perNode }}
{{ include "cleat.policy" (list . "node" "-volumes" "cleat.policy.nodeVolumes") }}
{{ include "cleat.policy" (list . "node" "-binding" "cleat.policy.claimBinding") }}
{{ include "cleat.policy" (list . "node" "-claims" "cleat.policy.nodeClaims") }}
{{ include "cleat.policy" (list . "node" "-snapshots" "cleat.policy.nodeSnapshots") }}
{{ include "cleat.policy" (list . "node" "-snapshot-contents" "cleat.policy.nodeSnapshotContents") }}
{{ include "cleat.policy" (list . "node" "-capacity" "cleat.policy.nodeCapacity") }}
{{ include "cleat.policy" (list . "node" "-events" "cleat.policy.sidecarEvents") }}
{{- else }}
{{ include "cleat.policy" (list . "node" "-events" "cleat.policy.nodeEvents") }}
{{- end }}
