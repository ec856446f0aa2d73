apiVersion: v2
name: cleat
description: A CSI driver for GCE Persistent Disk, Azure Disk, Azure File, Cinder, iSCSI, FlexVolume and local volumes
type: application
version: 0.1.0
appVersion: dev
# From 1.30 a pod's token names its node, which the node plugin's policy needs.
kubeVersion: ">=1.30.0-0"
