{{- /*
Rejects an upgrade after which the driver could not serve its existing volumes. It compares the values with the
release's live workloads. This renders nothing, and checks nothing without a cluster, as under `helm template`.
*/}}
{{- $backend := include "cleat.backend" . | fromYaml }}
{{- $requestedFlags := dict "backend" (list "--backend=" .Values.backend) "driverName" (list "--driver-name=" $backend.driverName) }}
{{- $requestedDataDir := clean .Values.dataDir }}

{{- range $kind := list "Deployment" "DaemonSet" }}
{{- range $workload := (lookup "apps/v1" $kind $.Release.Namespace "").items }}
{{- if include "cleat.isReleaseWorkload" (list $ $workload) }}
{{- $pod := $workload.spec.template.spec }}

{{- range $container := $pod.containers }}
{{- range $arg := eq $container.name "cleat" | ternary $container.args list }}
{{- range $valueName, $flag := $requestedFlags }}
{{- if and (hasPrefix (first $flag) $arg) (ne $arg (join "" $flag)) }}
{{- $installed := trimPrefix (first $flag) $arg }}
{{- fail (printf "an upgrade cannot change %[1]s from %[2]q to %[3]q, because the existing volumes would lose their driver. Set %[1]s=%[2]s, or install a second release." $valueName $installed (last $flag)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range $volume := eq $kind "DaemonSet" | ternary $pod.volumes list }}
{{- if and (eq $volume.name "data") (ne (dir $volume.hostPath.path) $requestedDataDir) (eq (base $volume.hostPath.path) $backend.driverName) }}
{{- fail (printf "an upgrade cannot change dataDir from %q to %q while the DaemonSet %s exists, because that directory has the nodes' records and local volumes. Keep the value, or see \"Upgrade\" in docs/kubernetes.md." (dir $volume.hostPath.path) $requestedDataDir $workload.metadata.name) }}
{{- end }}
{{- end }}

{{- end }}
{{- end }}
{{- end }}
