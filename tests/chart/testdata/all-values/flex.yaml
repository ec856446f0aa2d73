backend: flex
flex: {drivers: [acme/share], dir: /opt/flex, attach: true}
volumeSnapshotClasses: []
