{{/* An image reference. Takes root, repository, tag, digest, and valuesPath for error messages. */}}
{{- define "cleat.imageReference" -}}
{{- $repository := .repository -}}
{{- $digest := .digest -}}
{{- with regexFind "@sha256:.+$" $repository -}}
{{- if $digest }}{{ fail (printf "%[1]s.repository already has a digest: remove it, or unset %[1]s.digest" $.valuesPath) }}{{ end -}}
{{- $repository = trimSuffix . $repository -}}
{{- $digest = trimPrefix "@" . -}}
{{- end -}}
{{- if contains ":" (base $repository) -}}
{{- fail (printf "%[1]s.repository %[2]q includes a tag: move the tag to %[1]s.tag" .valuesPath .repository) -}}
{{- end -}}
{{- with (.root.Values.global).imageRegistry -}}
{{- /* The first path component is a registry host if it has a dot or a port, or is localhost. */ -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") -}}
{{- end -}}
{{- $repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with $digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* The image fields of a container that runs cleat. Takes the root context. */}}
{{- define "cleat.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to the repository to which you pushed cleat's image" $image.repository -}}
{{- $hasDigest := or (not (empty $image.digest)) (contains "@sha256:" $repository) -}}
{{- $tag := $image.tag | default (ternary "" .Chart.AppVersion $hasDigest) -}}
image: {{ include "cleat.imageReference" (dict "root" . "valuesPath" "image" "repository" $repository "tag" $tag "digest" $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}
