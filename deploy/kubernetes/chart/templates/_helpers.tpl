{{/* The backend's entry in backends.yaml, with the values applied. Takes the root context. */}}
{{- define "cleat.backend" -}}
{{- if not .Values.backend -}}
{{- fail "set backend to local, gce, azure-disk, azure-file, cinder, iscsi or flex. To keep a release's values in an upgrade, pass --reset-then-reuse-values. A release that was installed without a backend value has backend=local." -}}
{{- end -}}
{{- $backend := get (.Files.Get "backends.yaml" | fromYaml) .Values.backend -}}
{{- if and .Values.driverName (ne .Values.driverName $backend.driverName) -}}
{{- $_ := set $backend "driverName" .Values.driverName -}}
{{- $_ = set $backend "healthPort" (include "cleat.derivePort" .Values.driverName | atoi) -}}
{{- end -}}
{{- $_ := set $backend "healthPort" (.Values.healthPort | default $backend.healthPort) -}}
{{- if hasPrefix "/" ($backend.startupTaint | default "") -}}
{{- $_ = set $backend "startupTaint" (print $backend.driverName $backend.startupTaint) -}}
{{- end -}}
{{- $minFree := dig "minFree" "auto" (.Values.local | default dict) | toString -}}
{{- if and (eq .Values.backend "local") (ne $minFree "auto") -}}
{{- $_ = set $backend "args" (list (print "--min-free=" $minFree)) -}}
{{- end -}}
{{- if eq .Values.backend "flex" -}}
{{- $drivers := join "," .Values.flex.drivers | required "set flex.drivers to the FlexVolume drivers that volumes may use" -}}
{{- $_ = set $backend "args" (list (print "--flex-drivers=" $drivers) (print "--flex-dir=" (include "cleat.escapeVariables" .Values.flex.dir))) -}}
{{- $_ = set $backend.csiDriver "attachRequired" .Values.flex.attach -}}
{{- end -}}
{{- /* The controller pod of such a backend exists only to run the resizer. */ -}}
{{- $_ = set $backend "resizerOnly" (or $backend.perNode (and $backend.static (not $backend.csiDriver.attachRequired))) -}}
{{- if and $backend.csiDriver.attachRequired .Values.stuckAttachTime -}}
{{- $_ = set $backend "stuckTaint" (print $backend.driverName "/attach-stuck") -}}
{{- end -}}
{{- $_ = set $backend "waitForUnstage" (dig "waitForUnstage" true .Values.node) -}}
{{- toYaml $backend -}}
{{- end -}}

{{/*
Hashes a driver name to one of 4800 ports below the backends' default ports and the NodePort range. It uses only
even hundreds, because a controller's port is 100 higher than its node plugin's.
*/}}
{{- define "cleat.derivePort" -}}
{{- $index := mod (printf "0x%s" (sha256sum . | trunc 8) | int64) 4800 -}}
{{- add 20000 (mul (div $index 100) 200) (mod $index 100) -}}
{{- end -}}

{{/* Escapes a string for a container's args or env, in which kubelet expands $(NAME) and $$. */}}
{{- define "cleat.escapeVariables" -}}
{{- replace "$" "$$" . -}}
{{- end -}}

{{/*
Takes a list of two maps, and returns the first with its top-level keys replaced by the second's, as JSON. Unlike
`merge`, it keeps false and 0, and does not combine nested maps.
*/}}
{{- define "cleat.override" -}}
{{- $result := deepCopy (first .) -}}
{{- range $key, $value := last . -}}
{{- $_ := set $result $key $value -}}
{{- end -}}
{{- toJson $result -}}
{{- end -}}

{{/* The node plugin's values for each DaemonSet, as a JSON array: the node groups, then the default DaemonSet. */}}
{{- define "cleat.daemonSets" -}}
{{- $defaults := include "cleat.override" (list .Values.node (pick .Values "kubeletDir")) | fromJson -}}
{{- $daemonSets := list -}}
{{- $groupSelectors := list -}}
{{- $groupNames := list -}}
{{- range $group := append (.Values.nodeGroups | default list) dict -}}
{{- if has $group.name $groupNames }}{{ fail (printf "nodeGroups has two items with the name %q" $group.name) }}{{ end -}}
{{- $values := include "cleat.override" (list $defaults $group) | fromJson -}}
{{- $_ := set $values "nodeSelector" (include "cleat.override" (list ($defaults.nodeSelector | default dict) $group.nodeSelector) | fromJson) -}}
{{- $_ = set $values "excludedSelectors" $groupSelectors -}}
{{- $_ = set $values "objectName" (list (include "cleat.componentName" (list $ "node")) $group.name | compact | join "-") -}}
{{- $_ = set $values "groupLabels" (empty $group | ternary dict (dict "cleat.csi/node-group" $group.name)) -}}
{{- $daemonSets = append $daemonSets $values -}}
{{- $groupSelectors = append $groupSelectors $group.nodeSelector -}}
{{- $groupNames = append $groupNames $group.name -}}
{{- end -}}
{{- toJson $daemonSets -}}
{{- end -}}
