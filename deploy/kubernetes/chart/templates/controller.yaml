{{- $backend := include "cleat.backend" . | fromYaml }}
{{- $selector := include "cleat.selector" (list . "controller") | fromYaml }}
{{- $values := .Values.controller }}
{{- $config := include "cleat.cloudConfig" . | fromYaml }}
{{- $hostConfig := $config.hostFile | default $config.hostDirectory }}
{{- if and .Values.gce.keySecret (ne .Values.backend "gce") }}{{ fail "gce.keySecret needs backend=gce" }}{{ end }}
{{- $runsHostPrograms := and $backend.hostPrograms (not $backend.resizerOnly) }}
{{- $hostNetwork := or $values.hostNetwork $runsHostPrograms }}
{{- $common := dict "root" . "component" "controller" "values" $values "port" (add $backend.healthPort 100) "hostNetwork" $hostNetwork }}

{{- $podSecurity := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 }}
{{- if $hostConfig }}
{{- $podSecurity = dict "runAsUser" 0 }}
{{- end }}
{{- $containerSecurity := include "cleat.unprivileged" . | fromYaml }}
{{- if $runsHostPrograms }}
{{- $containerSecurity = dict "privileged" true "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 0 }}
{{- end }}

{{- $sameNode := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector) }}
{{- $antiAffinity := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $sameNode)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "cleat.componentName" (list . "controller") }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "cleat.componentLabels" (list . "controller") | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy: {{ $values.updateStrategy | default (dict "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) | toJson }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- include "cleat.podMetadata" $common | nindent 6 }}
    spec:
      {{- include "cleat.podSpec" (merge (dict "priorityClassName" "system-cluster-critical" "securityContext" $podSecurity) $common) | nindent 6 }}
      tolerations:
        {{- range $values.tolerations }}
        - {{ toJson . }}
        {{- end }}
        {{- range compact (list $backend.startupTaint $backend.stuckTaint) }}
        - {key: {{ . }}, operator: Exists}
        {{- end }}
      affinity:
        {{- include "cleat.override" (list (dict "podAntiAffinity" $antiAffinity) $values.affinity) | fromJson | toYaml | nindent 8 }}
      {{- with $values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ include "cleat.override" (list (dict "labelSelector" (dict "matchLabels" $selector)) .) }}
        {{- end }}
      {{- end }}
      {{- if $hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- if $runsHostPrograms }}
      hostPID: true
      {{- end }}
      containers:
        - name: cleat
          {{- include "cleat.container" (merge (dict "securityContext" $containerSecurity) $common) | nindent 10 }}
          args:
            - --backend={{ .Values.backend }}
            - --driver-name={{ $backend.driverName }}
            {{- if $backend.resizerOnly }}
            # This instance has no volumes. Its capabilities make the resizer delegate expansion to the nodes.
            - --mode=node
            - --data-dir=/csi/data
            - --health-interval=0
            {{- if $backend.locksVolumes }}
            - --iscsi-lease-namespace=
            {{- end }}
            {{- else }}
            - --mode=controller
            {{- if $backend.csiDriver.attachRequired }}
            - --stuck-attach-time={{ .Values.stuckAttachTime | default "0" }}
            {{- end }}
            {{- end }}
            - --endpoint=unix:///csi/csi.sock
            {{- with $config.path }}
            - {{ include "cleat.escapeVariables" . | print "--cloud-config=" | quote }}
            {{- end }}
            {{- if $runsHostPrograms }}
            - --host-pid=1
            {{- end }}
            {{- $backendArgs := concat ($backend.args | default list) ($backend.controllerArgs | default list) }}
            {{- if $backend.keySecrets }}
            - --key-secret-namespace={{ include "cleat.keyNamespace" . }}
            {{- end }}
            {{- include "cleat.commonArgs" (merge (dict "args" $backendArgs) $common) | nindent 12 }}
          {{- if or .Values.gce.keySecret $values.extraEnv }}
          env:
            {{- if .Values.gce.keySecret }}
            - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /etc/cloud-sa/cloud-sa.json}
            {{- end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- if or $config.secret $hostConfig }}
            - {name: config, mountPath: {{ $hostConfig | default "/etc/config" | quote }}, readOnly: true}
            {{- end }}
            {{- if .Values.gce.keySecret }}
            - {name: key, mountPath: /etc/cloud-sa, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- $provisions := not (or $backend.static $backend.resizerOnly) }}
        {{- include "cleat.sidecar" (dict "root" . "name" "resizer" "args" (list "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- if $provisions }}
        {{- $args := concat (list "--extra-create-metadata" (print "--default-fstype=" .Values.defaultFsType)) ($backend.provisionerArgs | default list) }}
        {{- include "cleat.sidecar" (dict "root" . "name" "provisioner" "args" $args) | nindent 8 }}
        {{- end }}
        {{- if $backend.csiDriver.attachRequired }}
        {{- include "cleat.sidecar" (dict "root" . "name" "attacher" "args" list) | nindent 8 }}
        {{- end }}
        {{- if and $provisions .Values.snapshots }}
        {{- include "cleat.sidecar" (dict "root" . "name" "snapshotter" "args" (list "--extra-create-metadata")) | nindent 8 }}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- with $config.secret }}
        - {name: config, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $config.hostFile }}
        - {name: config, hostPath: {path: {{ quote . }}, type: File}}
        {{- end }}
        {{- with $config.hostDirectory }}
        - {name: config, hostPath: {path: {{ . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with .Values.gce.keySecret }}
        - {name: key, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
