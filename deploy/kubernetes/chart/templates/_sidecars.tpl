{{/*
A sidecar's container. Takes root, name and args. It may take lifecycle, and onNode if the sidecar runs in the node
plugin's pod, without leader election.
*/}}
{{- define "cleat.sidecar" -}}
{{- $shared := .root.Values.sidecars -}}
{{- $values := get $shared .name -}}
{{- $isRegistrar := eq .name "registrar" -}}
{{- $args := prepend .args "--csi-address=/csi/csi.sock" -}}
{{- if not $isRegistrar -}}
{{- $workers := printf "--%s=%d" (eq .name "resizer" | ternary "workers" "worker-threads") (int $shared.workers) -}}
{{- $args = concat $args (list (print "--timeout=" $shared.timeout) $workers "--retry-interval-max=1m" "--kube-api-qps=50" "--kube-api-burst=100") -}}
{{- end -}}
{{- if not .onNode -}}
{{- $lease := int $shared.leaseSeconds -}}
{{- $args = concat $args (list "--leader-election" (printf "--leader-election-lease-duration=%ds" $lease) (printf "--leader-election-renew-deadline=%ds" (div (mul $lease 2) 3))) -}}
{{- end -}}
{{- if eq .name "snapshotter" -}}
{{- /* The gate is on by default, but the roles grant no access to group snapshots. */ -}}
{{- $args = append $args "--feature-gates=CSIVolumeGroupSnapshot=false" -}}
{{- end -}}
{{- with .root.Values.logLevel -}}
{{- $args = append $args (print "--v=" .) -}}
{{- end -}}
{{- $repository := $values.repository | default (printf "%s/csi-%s" (trimSuffix "/" $shared.registry) ($isRegistrar | ternary "node-driver-registrar" .name)) -}}
{{- $image := dict "root" .root "valuesPath" (print "sidecars." .name) "repository" $repository "tag" $values.tag "digest" $values.digest -}}
- name: {{ .name }}
  image: {{ include "cleat.imageReference" $image | quote }}
  args:
    {{- concat $args ($values.extraArgs | default list) | toYaml | nindent 4 }}
  {{- if and .onNode (not $isRegistrar) }}
  env:
    - name: NODE_NAME
      {{ include "cleat.nodeName" . }}
    - name: POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    - name: NAMESPACE
      valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  {{- end }}
  {{- with .lifecycle }}
  lifecycle: {{ toJson . }}
  {{- end }}
  securityContext:
    {{- include "cleat.unprivileged" . | nindent 4 }}
    {{- if .onNode }}
    # SELinux denies an unprivileged container access to a privileged container's socket.
    seLinuxOptions: {type: spc_t}
    {{- end }}
  resources: {{ $values.resources | default $shared.resources | toJson }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
    {{- if $isRegistrar }}
    - {name: registration, mountPath: /registration}
    {{- end }}
{{- end -}}
