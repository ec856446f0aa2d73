{{/*
The admission policies of a backend whose provisioner and snapshotter run on every node. They allow the writes that
those sidecars make with --node-deployment, for the node in the token. See "cleat.policy" for their context.
*/}}

{{/*
A provisioned PersistentVolume is named PREFIX-NODE-CLAIMUID. A policy cannot read other objects, so the name is the
only way for "cleat.policy.claimBinding" to know which node created a volume. The digest separates releases.
Takes the driver name.
*/}}
{{- define "cleat.volumeNamePrefix" -}}
pvc-{{ sha256sum . | trunc 6 }}
{{- end -}}

{{/*
A JSON list of the NAMESPACE/NAME patterns of the Secrets that a node's PersistentVolume may reference: those in
rbac.volumeSecrets, and those of the driver's StorageClasses in the values and in the cluster.
*/}}
{{- define "cleat.volumeSecrets" -}}
{{- $values := .root.Values -}}
{{- $patterns := dig "volumeSecrets" (list "${pvc.namespace}/volume-key") ($values.rbac | default dict) -}}
{{- $classes := append ($values.storageClasses | default list) $values.storageClass -}}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
{{- if eq .provisioner $.driverName }}{{ $classes = append $classes . }}{{ end -}}
{{- end -}}
{{- range $class := $classes -}}
{{- $parameters := $class.parameters | default dict -}}
{{- range list "" "node-stage-" "node-publish-" "node-expand-" "controller-publish-" "controller-expand-" -}}
{{- $key := printf "csi.storage.k8s.io/%ssecret-" . -}}
{{- with get $parameters (print $key "name") -}}
{{- $patterns = append $patterns (printf "%v/%v" (get $parameters (print $key "namespace")) .) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- uniq $patterns | sortAlpha | toJson -}}
{{- end -}}

{{- define "cleat.policy.nodeVolumes" }}
{{- $prefix := include "cleat.volumeNamePrefix" .driverName }}
{{ include "cleat.policy.match" (list . "" "persistentvolumes" "CREATE, UPDATE, DELETE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
  - name: volume
    expression: 'request.operation == "CREATE" ? object : oldObject'
  - name: allowedSecrets
    expression: >-
      {{ include "cleat.volumeSecrets" . }}.map(pattern, pattern
        .replace("${pvc.namespace}", object.spec.?claimRef.?namespace.orValue(""))
        .replace("${pvc.name}", object.spec.?claimRef.?name.orValue(""))
        .replace("${pv.name}", object.metadata.name))
validations:
  - message: a node plugin may write only PersistentVolumes of {{ .driverName }}
    expression: variables.volume.spec.?csi.?driver.orValue("") == "{{ .driverName }}"
  - message: a node plugin may write only PersistentVolumes whose node affinity is its own node
    expression: >-
      has(variables.volume.spec.nodeAffinity)
      && variables.volume.spec.nodeAffinity.required.nodeSelectorTerms.all(term,
        term.?matchExpressions.orValue([]).exists(e,
          e.key == "{{ .topologyKey }}" && e.operator == "In" && e.values == [variables.node]))
  - message: a new PersistentVolume must have a claimRef with a UID, and the name {{ $prefix }}-NODE-UID
    expression: >-
      request.operation != "CREATE" || object.spec.?claimRef.?uid.orValue("").matches("^[-0-9a-f]{36}$")
      && object.metadata.name == "{{ $prefix }}-" + variables.node + "-" + object.spec.claimRef.uid
  {{- /* Another driver's provisioner deletes the volume handle of any PersistentVolume that is annotated with its name. */}}
  - message: a new PersistentVolume may have no owner, and only the kubernetes.io annotations that the provisioner sets
    expression: >-
      request.operation != "CREATE" || !has(object.metadata.ownerReferences)
      && object.metadata.?annotations[?"pv.kubernetes.io/provisioned-by"].orValue("") == "{{ .driverName }}"
      && object.metadata.annotations.all(key, !key.contains("kubernetes.io/") || key == "pv.kubernetes.io/provisioned-by"
        || key.matches("^volume.kubernetes.io/(provisioner-deletion|controller-modify)-secret-name(space)?$"))
  {{- /* The node authorizer lets a kubelet read every Secret that a PersistentVolume of one of its pods' claims references. */}}
  - message: a new PersistentVolume may reference only the Secrets in the chart value rbac.volumeSecrets
    expression: >-
      request.operation != "CREATE" || [
        object.spec.?csi.?nodeStageSecretRef, object.spec.?csi.?nodePublishSecretRef, object.spec.?csi.?nodeExpandSecretRef,
        object.spec.?csi.?controllerPublishSecretRef, object.spec.?csi.?controllerExpandSecretRef
      ].all(secret, !secret.hasValue()
        || secret.value()["namespace"] + "/" + secret.value().name in variables.allowedSecrets
        || secret.value()["namespace"] + "/*" in variables.allowedSecrets)
  - message: a node plugin may change only the provisioner's finalizer on a PersistentVolume
    expression: >-
      request.operation != "UPDATE"
      || {{ include "cleat.cel.unchanged" (list "spec" "metadata.?labels" "metadata.?annotations" "metadata.?ownerReferences") | indent 6 | trim }}
      && {{ include "cleat.cel.onlyFinalizer" "external-provisioner.volume.kubernetes.io/finalizer" | indent 6 | trim }}
  - message: a node plugin may delete only a Released PersistentVolume
    expression: request.operation != "DELETE" || oldObject.?status.?phase.orValue("") == "Released"
{{- end }}

{{/*
Kubernetes binds a PersistentVolume to the claim in its claimRef, whatever that claim's class and node. This policy
applies to every user, because kube-controller-manager makes that update.
*/}}
{{- define "cleat.policy.claimBinding" }}
{{- $prefix := include "cleat.volumeNamePrefix" .driverName }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: ["*"], resources: [persistentvolumeclaims], operations: [UPDATE]}
matchConditions:
  - name: binds-provisioned-volume
    expression: >-
      oldObject.spec.?volumeName.orValue("") == ""
      && object.spec.?volumeName.orValue("").startsWith("{{ $prefix }}-")
      && object.spec.volumeName.endsWith(oldObject.metadata.uid)
validations:
  - message: a PersistentVolume that a node created may be bound only to a claim of {{ .driverName }} that selected this node
    expression: >-
      oldObject.metadata.?annotations[?"volume.kubernetes.io/storage-provisioner"].orValue("") == "{{ .driverName }}"
      && object.spec.volumeName == "{{ $prefix }}-"
        + oldObject.metadata.?annotations[?"volume.kubernetes.io/selected-node"].orValue("") + "-" + oldObject.metadata.uid
{{- end }}

{{- define "cleat.policy.nodeClaims" }}
{{- $selectedNode := "volume.kubernetes.io/selected-node" }}
{{ include "cleat.policy.match" (list . "" "persistentvolumeclaims" "UPDATE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
  - name: provisioner
    expression: oldObject.metadata.?annotations[?"volume.kubernetes.io/storage-provisioner"].orValue("")
  - name: oldNode
    expression: oldObject.metadata.?annotations[?"{{ $selectedNode }}"].orValue("")
  - name: newNode
    expression: object.metadata.?annotations[?"{{ $selectedNode }}"].orValue("")
validations:
  {{- /* A clone's source may be bound to a static volume, and then has no provisioner. */}}
  - message: a node plugin may not change a claim of another provisioner
    expression: variables.provisioner in ["{{ .driverName }}", ""]
  - message: a node plugin may change only the selected-node annotation and the cloning-protection finalizer of a claim
    expression: >-
      {{ include "cleat.cel.unchanged" (list "spec" "metadata.?labels" "metadata.?ownerReferences") | indent 6 | trim }}
      && {{ include "cleat.cel.onlyAnnotation" $selectedNode | indent 6 | trim }}
      && {{ include "cleat.cel.onlyFinalizer" "provisioner.storage.kubernetes.io/cloning-protection" | indent 6 | trim }}
  {{- /* A WaitForFirstConsumer claim has no provisioner annotation until the scheduler has selected its node. */}}
  - message: a node plugin may only select or deselect its own node, for an unbound claim of {{ .driverName }}
    expression: >-
      object.metadata.?annotations[?"{{ $selectedNode }}"] == oldObject.metadata.?annotations[?"{{ $selectedNode }}"]
      || variables.provisioner == "{{ .driverName }}" && oldObject.spec.?volumeName.orValue("") == ""
      && [variables.oldNode, variables.newNode] in [["", variables.node], [variables.node, ""]]
{{- end }}

{{- define "cleat.policy.nodeSnapshots" }}
{{ include "cleat.policy.match" (list . "snapshot.storage.k8s.io" "volumesnapshots" "UPDATE") }}
validations:
  - message: a node plugin may change only the provisioner's finalizer on a VolumeSnapshot
    expression: >-
      {{ include "cleat.cel.unchanged" (list "spec" "metadata.?labels" "metadata.?annotations" "metadata.?ownerReferences") | indent 6 | trim }}
      && {{ include "cleat.cel.onlyFinalizer" "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection" | indent 6 | trim }}
{{- end }}

{{- define "cleat.policy.nodeSnapshotContents" }}
{{ include "cleat.policy.match" (list . "snapshot.storage.k8s.io" "volumesnapshotcontents, volumesnapshotcontents/status" "UPDATE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
validations:
  - message: a node plugin may change only VolumeSnapshotContents of {{ .driverName }} that its own node manages
    expression: >-
      oldObject.spec.driver == "{{ .driverName }}"
      && oldObject.metadata.?labels[?"snapshot.storage.kubernetes.io/managed-by"].orValue("") == variables.node
  - message: a node plugin may change only the status and the snapshotter's annotation and finalizer of a VolumeSnapshotContent
    expression: >-
      {{ include "cleat.cel.unchanged" (list "spec" "metadata.?labels" "metadata.?ownerReferences") | indent 6 | trim }}
      && {{ include "cleat.cel.onlyAnnotation" "snapshot.storage.kubernetes.io/volumesnapshot-being-created" | indent 6 | trim }}
      && {{ include "cleat.cel.onlyFinalizer" "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection" | indent 6 | trim }}
{{- end }}

{{- define "cleat.policy.nodeCapacity" }}
{{ include "cleat.policy.match" (list . "storage.k8s.io" "csistoragecapacities" "CREATE, UPDATE, DELETE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
validations:
  - message: a node plugin may write only the CSIStorageCapacities of {{ .driverName }} on its own node
    expression: >-
      [object, oldObject].all(capacity, capacity == null
        || capacity.metadata.?labels[?"csi.storage.k8s.io/drivername"].orValue("") == "{{ .driverName }}"
        && capacity.?nodeTopology.?matchLabels[?"{{ .topologyKey }}"].orValue("") == variables.node)
{{- end }}

{{/* The sidecars record events of claims, volumes and snapshot contents, and update an event when it repeats. */}}
{{- define "cleat.policy.sidecarEvents" }}
{{ include "cleat.policy.match" (list . "" "events" "CREATE, UPDATE") }}
variables:
  - {{ include "cleat.policy.nodeVariable" . | indent 4 | trim }}
  - name: component
    expression: object.?source.?component.orValue("")
validations:
  - message: a node plugin may record events only of its own node, or of storage objects in its sidecars' names
    expression: >-
      request.operation == "CREATE" && {{ include "cleat.cel.isOwnNodeEvent" . | indent 6 | trim }}
      || object.involvedObject.?kind.orValue("") in ["PersistentVolumeClaim", "PersistentVolume", "VolumeSnapshotContent"]
      && (variables.component.startsWith("{{ .driverName }}_")
        || variables.component in ["external-provisioner", "csi-snapshotter {{ .driverName }}"])
  - message: a node plugin may not change the subject or the source of an event
    expression: >-
      request.operation == "CREATE"
      || {{ include "cleat.cel.unchanged" (list "involvedObject" "?source") | indent 6 | trim }}
{{- end }}
