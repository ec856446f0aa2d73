# `make manifests` generates docs/chart-values.md from the comment above each value.

# Required: `local`, `gce`, `azure-disk`, `azure-file`, `cinder`, `iscsi` or `flex`. An upgrade cannot change it.
backend: ""
# The CSI driver name. Defaults to the backend's. An upgrade cannot change it.
driverName: ""
# The prefix of the names of workloads, service accounts, roles and policies. Defaults to the release name.
fullnameOverride: ""
# Labels for every object and pod. Selectors do not include them.
customLabels: {}
# The `--v` of cleat and the sidecars, from 0 to 7. cleat logs debug messages from 4.
logLevel: 0

global:
  # Replaces the registry host of every image, and keeps the repository path.
  imageRegistry: ""

image:
  # Required: the repository to which you pushed cleat's image.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Pins the image, as `sha256:HEX`. It takes precedence over the tag.
  digest: ""
  # The pull policy of cleat's image.
  pullPolicy: IfNotPresent
# Pull Secrets for every pod, as `{name: SECRET}`.
imagePullSecrets: []

rbac:
  # Creates the roles and their bindings. The admission policies that restrict them are created either way.
  create: true
  # Lets `cleat doctor` in the controller's pod list all pods and events. Without it, doctor reports those checks as
  # not made.
  doctor: false
  # For the local backend: the Secrets that a node may reference in a new PersistentVolume, as NAMESPACE/NAME. NAME may
  # be `*`, and both take `${pvc.namespace}`, `${pvc.name}` and `${pv.name}`. Helm adds the Secrets of the
  # StorageClasses that exist when it runs.
  volumeSecrets: ["${pvc.namespace}/volume-key"]

# kubelet's `--root-dir`.
kubeletDir: /var/lib/kubelet
# A persistent host directory for the node's records and for local volumes. Each driver uses the subdirectory with
# its name. An upgrade cannot change it while the DaemonSet exists.
dataDir: /var/lib/cleat
# The node plugin's host port for probes and metrics. The controller's port is 100 higher. 0 selects 29810 to 29816
# by backend, or a port from 20000 to 29499 derived from a custom `driverName`.
healthPort: 0

# How long an attach may take before its node is tainted NoSchedule. If empty, no node is tainted, and the
# controller has no permission to patch nodes.
stuckAttachTime: 10m

monitoring:
  # Pods on the host network serve unauthenticated metrics on all of the node's addresses, not only on loopback.
  exposeNodes: false
  # Creates a PodMonitor for the Prometheus Operator. It implies `exposeNodes`.
  podMonitor: false
  # Creates a PrometheusRule for the Prometheus Operator.
  alerts: false
  # Creates a ConfigMap for Grafana's sidecar. One dashboard covers all releases.
  dashboard: false
  # Labels for the PodMonitor, the PrometheusRule and the dashboard.
  labels: {}

networkPolicy:
  # Creates a NetworkPolicy for the controller. It has no effect on pods on the host network.
  enabled: false
  # The NetworkPolicy peers that may scrape the controller's metrics. All other ingress is denied.
  metricsFrom: []
  # NetworkPolicy egress rules, which must allow DNS, the API server and the cloud. If empty, all egress is allowed.
  egress: []

cloudConfig:
  # A Secret in the release's namespace with the provider's configuration. The controller mounts it at `/etc/config`.
  secret: ""
  # The configuration's key in that Secret. Defaults to `cloud.conf`, or `cloud-config` for Azure.
  key: ""
  # A configuration file on the controller's host, instead of a Secret. The controller then runs as root.
  hostPath: ""

local:
  # The space to leave free on the filesystem of `dataDir`, such as `20%`, `10Gi` or `0`. `auto` is 15% if the kubelet
  # or the root shares that filesystem, and otherwise nothing.
  minFree: auto

gce:
  # A Secret whose key `cloud-sa.json` is a service account key. If empty, the controller uses the metadata server.
  keySecret: ""

azureFile:
  # An existing namespace for the account keys of classes that set no secretNamespace. The plugins can read all of its
  # Secrets. If empty, the chart creates RELEASE-keys.
  keyNamespace: ""
  # More namespaces in which the plugins may read Secrets, and the controller create key Secrets. `cleat doctor switch`
  # names those in use. `["*"]` means all namespaces.
  secretNamespaces: []

flex:
  # The FlexVolume drivers that volumes may use, as `vendor/driver`.
  drivers: []
  # The host directory that contains the drivers.
  dir: /usr/libexec/kubernetes/kubelet-plugins/volume/exec
  # Whether any driver attaches. The controller is then privileged, and runs its host's drivers. To change this
  # later, delete the CSIDriver object first.
  attach: false

controller:
  # The number of controller pods. One is the leader.
  replicas: 2
  # Uses the host network, for clusters that block the metadata service for pods. Each replica then needs its own node.
  hostNetwork: false
  # The pod's DNS policy. Defaults to Kubernetes' default.
  dnsPolicy: ""
  serviceAccount:
    # Creates the controller's ServiceAccount.
    create: true
    # The ServiceAccount's name. Defaults to `FULLNAME-controller`.
    name: ""
  # Annotations for the ServiceAccount, such as those for workload identity.
  serviceAccountAnnotations: {}
  # Additional pod labels.
  podLabels: {}
  # Additional pod annotations.
  podAnnotations: {}
  # Node labels to require, in addition to `kubernetes.io/os: linux`.
  nodeSelector: {}
  # The pod's tolerations. The chart adds those for the driver's own taints.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  # The pod's affinity. Unless it has a `podAntiAffinity`, the replicas prefer different nodes.
  affinity: {}
  # The pod's topology spread constraints. `labelSelector` defaults to the controller's pods.
  topologySpreadConstraints: []
  # The pod's priority class. Empty for none.
  priorityClassName: system-cluster-critical
  # Fields that override those of the pod's security context.
  securityContext: {}
  # Fields that override those of the cleat container's security context.
  containerSecurityContext: {}
  # The Deployment's strategy. Defaults to a rolling update of one pod at a time, with no surge.
  updateStrategy: {}
  podDisruptionBudget:
    # Creates a PodDisruptionBudget.
    enabled: true
    # A pod count or a percentage.
    maxUnavailable: 1
    # A pod count or a percentage. If set, it replaces `maxUnavailable`.
    minAvailable: ""
    # `AlwaysAllow` or `IfHealthyBudget`.
    unhealthyPodEvictionPolicy: AlwaysAllow
  # The cleat container's resources.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # Additional flags for `cleat serve`.
  extraArgs: []
  # Additional environment variables for the cleat container.
  extraEnv: []
  # The cleat container's `envFrom`.
  envFrom: []
  # Additional pod volumes.
  extraVolumes: []
  # Additional volume mounts for the cleat container.
  extraVolumeMounts: []

node:
  # Creates the node plugin's DaemonSets.
  enabled: true
  # The number of volumes that the scheduler may place on a node. 0 uses the backend's limit, and Cinder has none.
  volumeAttachLimit: 0
  # A Secret whose key `cloud.conf` has node settings and needs no credentials. For `azure-file` it replaces azure.json.
  configSecret: ""
  # How long a terminating pod may wait for volumes to be unstaged, and for a running mkfs or fsck to finish.
  terminationGracePeriodSeconds: 600
  # On a draining node, delays termination until the volumes are unstaged, for up to half of the grace period.
  waitForUnstage: true
  # The pod's DNS policy. By default the pod uses the node's resolver.
  dnsPolicy: ""
  serviceAccount:
    # Creates the node plugin's ServiceAccount.
    create: true
    # The ServiceAccount's name. Defaults to `FULLNAME-node`.
    name: ""
  # Annotations for the ServiceAccount.
  serviceAccountAnnotations: {}
  # Additional pod labels.
  podLabels: {}
  # Additional pod annotations.
  podAnnotations: {}
  # Node labels to require, in addition to `kubernetes.io/os: linux`.
  nodeSelector: {}
  # The pod's tolerations.
  tolerations:
    - operator: Exists
  # The pod's affinity.
  affinity: {}
  # The pod's priority class. Empty for none.
  priorityClassName: system-node-critical
  # Fields that override those of the pod's security context.
  securityContext: {}
  # Fields that override those of the cleat container's security context. The container must stay privileged.
  containerSecurityContext: {}
  # The DaemonSet's update strategy. Defaults to a rolling update of 10% of the nodes at a time.
  updateStrategy: {}
  # The cleat container's resources. There is no memory limit, because fsck's memory use grows with the filesystem.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  # Additional flags for `cleat serve`.
  extraArgs: []
  # Additional environment variables for the cleat container.
  extraEnv: []
  # The cleat container's `envFrom`.
  envFrom: []
  # Additional pod volumes.
  extraVolumes: []
  # Additional volume mounts for the cleat container.
  extraVolumeMounts: []

# Additional DaemonSets. Each item has a `name` and a `nodeSelector`, and may replace `kubeletDir` and any
# `node` value except `enabled`, `waitForUnstage` and the ServiceAccount's. A node belongs to the first group that
# selects it, or else to the default DaemonSet.
nodeGroups: []

sidecars:
  # The registry and path prefix of the sidecars' images.
  registry: registry.k8s.io/sig-storage
  # The resources of each sidecar that sets none of its own.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # The timeout of a CSI call. cleat waits for rate limits within a call, and a retry joins the running call.
  timeout: 5m
  # The number of concurrent operations in each sidecar.
  workers: 100
  # The leader election's lease duration: how long a failover takes after the leader crashes.
  leaseSeconds: 15
  provisioner:
    # The image repository. Defaults to `csi-provisioner` under `sidecars.registry`.
    repository: ""
    # The image tag.
    tag: v6.4.1
    # Pins the image, as `sha256:HEX`.
    digest: ""
    # Replaces `sidecars.resources`.
    resources: {}
    # Additional flags.
    extraArgs: []
  attacher:
    # The image repository. Defaults to `csi-attacher` under `sidecars.registry`.
    repository: ""
    # The image tag.
    tag: v4.13.1
    # Pins the image, as `sha256:HEX`.
    digest: ""
    # Replaces `sidecars.resources`.
    resources: {}
    # Additional flags.
    extraArgs: []
  resizer:
    # The image repository. Defaults to `csi-resizer` under `sidecars.registry`.
    repository: ""
    # The image tag.
    tag: v2.3.1
    # Pins the image, as `sha256:HEX`.
    digest: ""
    # Replaces `sidecars.resources`.
    resources: {}
    # Additional flags.
    extraArgs: []
  snapshotter:
    # The image repository. Defaults to `csi-snapshotter` under `sidecars.registry`.
    repository: ""
    # The image tag.
    tag: v8.7.1
    # Pins the image, as `sha256:HEX`.
    digest: ""
    # Replaces `sidecars.resources`.
    resources: {}
    # Additional flags.
    extraArgs: []
  registrar:
    # The image repository. Defaults to `csi-node-driver-registrar` under `sidecars.registry`.
    repository: ""
    # The image tag.
    tag: v2.18.1
    # Pins the image, as `sha256:HEX`.
    digest: ""
    # Replaces `sidecars.resources`.
    resources: {}
    # Additional flags.
    extraArgs: []

# Runs the snapshotter, which needs the snapshot CRDs and their controller.
snapshots: true
# The filesystem for StorageClasses that specify none.
defaultFsType: ext4

storageClass:
  # Creates the release's StorageClass.
  create: true
  # Defaults to the release name.
  name: ""
  # Makes it the cluster's default StorageClass.
  default: false
  # `Delete` or `Retain`. Immutable.
  reclaimPolicy: Delete
  # The backend's volume parameters. Immutable.
  parameters: {}
# Additional StorageClasses. Each item has a `name`, and may have `default`, `labels`, `annotations`, `parameters`,
# `mountOptions`, `allowedTopologies`, `reclaimPolicy` (Delete), `allowVolumeExpansion` (true) and
# `volumeBindingMode` (WaitForFirstConsumer).
storageClasses: []

volumeSnapshotClass:
  # Creates the release's VolumeSnapshotClass, if the cluster has the snapshot CRDs and no class with its name.
  create: true
  # Defaults to the release name.
  name: ""
  # Makes it the driver's default VolumeSnapshotClass.
  default: false
  # `Delete` or `Retain`.
  deletionPolicy: Delete
  # The backend's snapshot parameters. For Cinder, `force-create` defaults to true.
  parameters: {}
# Additional VolumeSnapshotClasses. Each item has a `name`, and may have `default`, `labels`, `annotations`,
# `parameters` and `deletionPolicy` (Delete).
volumeSnapshotClasses: []

# Additional Kubernetes objects. They get the release's labels, and are not evaluated as templates.
extraObjects: []

test:
  # The StorageClass of the claim that `helm test` creates. Defaults to the release's.
  storageClass: ""
  # The size of that claim.
  size: 10Gi

# Rejects an install or upgrade while another controller or node plugin uses the same driver name or host port.
checkRivals: true
