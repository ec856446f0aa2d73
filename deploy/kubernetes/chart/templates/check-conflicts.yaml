{{- /*
Rejects a release that conflicts with another driver's name or host port. This renders nothing, and checks nothing
without a cluster, as under `helm template`.
*/}}
{{- if .Values.checkRivals }}
{{- $backend := include "cleat.backend" . | fromYaml }}
{{- $driver := $backend.driverName }}
{{- $advice := "See docs/switching.md, or set checkRivals=false to skip this check." }}

{{- /* Leases reveal a controller even where its pods are hidden, as on GKE and AKS. */}}
{{- if .Values.controller.replicas }}
{{- $hasOwnController := false }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- if and .spec.replicas (include "cleat.isReleaseWorkload" (list $ .)) }}{{ $hasOwnController = true }}{{ end }}
{{- end }}
{{- $leaseSuffix := replace "." "-" $driver }}
{{- $leaseNames := list $leaseSuffix (print "external-attacher-leader-" $leaseSuffix) (print "external-resizer-" $leaseSuffix) }}
{{- range (lookup "coordination.k8s.io/v1" "Lease" "" "").items }}
{{- $isOwnLease := and $hasOwnController (eq .metadata.namespace $.Release.Namespace) }}
{{- if and (has .metadata.name $leaseNames) .spec.holderIdentity .spec.renewTime (not $isOwnLease) }}
{{- $expiry := add (toDate "2006-01-02T15:04:05.999999Z07:00" .spec.renewTime | unixEpoch) .spec.leaseDurationSeconds }}
{{- if gt $expiry (now | unixEpoch | int64) }}
{{- fail (printf "another controller of %s is running: %s holds the lease %s/%s. Stop it and wait %v seconds. %s" $driver .spec.holderIdentity .metadata.namespace .metadata.name .spec.leaseDurationSeconds $advice) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.node.enabled }}
{{- $daemonSets := (lookup "apps/v1" "DaemonSet" "" "").items }}
{{- /* An upgrade that keeps its port adds no conflict: the DaemonSets may run on different nodes. */}}
{{- $isNewPort := true }}
{{- range $daemonSets }}
{{- if and (include "cleat.isReleaseWorkload" (list $ .)) (include "cleat.usesHostPort" (list . $backend.healthPort)) }}
{{- $isNewPort = false }}
{{- end }}
{{- end }}
{{- range $daemonSet := $daemonSets }}
{{- if and (dig "status" "desiredNumberScheduled" 0 $daemonSet) (not (include "cleat.isReleaseWorkload" (list $ $daemonSet))) }}
{{- $name := printf "%s/%s" .metadata.namespace .metadata.name }}
{{- /* A node plugin is identified by the directory of its socket. */}}
{{- range .spec.template.spec.volumes }}
{{- if dig "hostPath" "path" "" . | clean | hasSuffix (print "/plugins/" $driver) }}
{{- fail (printf "another node plugin of %s is running: the DaemonSet %s. Delete it first. %s" $driver $name $advice) }}
{{- end }}
{{- end }}
{{- if and $isNewPort (include "cleat.usesHostPort" (list $daemonSet $backend.healthPort)) }}
{{- fail (printf "the DaemonSet %s already uses the host port %v: set healthPort to a free port, or set checkRivals=false if they share no node." $name $backend.healthPort) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
