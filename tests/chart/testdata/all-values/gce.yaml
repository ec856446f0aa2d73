backend: gce
cloudConfig: {secret: gce-config, key: gce.conf}
gce: {keySecret: cloud-sa}
