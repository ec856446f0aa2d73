{{/*
The source of the controller's cloud configuration, as YAML: at most one of secret, hostFile and hostDirectory, and
the path for --cloud-config if there is one. Takes the root context.
*/}}
{{- define "cleat.cloudConfig" -}}
{{- $backend := include "cleat.backend" . | fromYaml -}}
{{- $config := .Values.cloudConfig -}}
{{- if and $config.secret $config.hostPath -}}
{{- fail "set only one of cloudConfig.secret and cloudConfig.hostPath" -}}
{{- end -}}
{{- if and (or $backend.perNode $backend.static) (or $config.secret $config.hostPath) -}}
{{- fail (printf "the %s backend takes no cloudConfig" .Values.backend) -}}
{{- end -}}
{{- if $config.hostPath -}}
hostFile: {{ quote $config.hostPath }}
path: {{ quote $config.hostPath }}
{{- else if or $config.secret $backend.configSecret -}}
secret: {{ $config.secret | default $backend.configSecret | quote }}
path: {{ print "/etc/config/" ($config.key | default $backend.configKey) | quote }}
{{- else if hasPrefix "azure-" .Values.backend -}}
{{- /*
The controller reads the Secret through the API. It gets the host's azure.json, which only root can read, only if the
Secret is known to be absent. Without a cluster, as under `helm template`, every lookup is empty.
*/ -}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Secret" "kube-system" "azure-cloud-provider")) -}}
hostDirectory: /etc/kubernetes
{{- end -}}
{{- end -}}
{{- end -}}
