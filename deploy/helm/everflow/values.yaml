# Built from deploy/Dockerfile. No registry has it, so push it to one of your own.
image:
  repository: everflow
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []  # names of Secrets

# File name to text. They appear in /program, which is on PYTHONPATH, for training and for Dask.
files: {}
# Name to text, for training and for Dask. These win over the chart's own variables.
env: {}
# An existing account for training and for Dask, such as one with a role on an outside S3.
serviceAccountName: ""

training:
  enabled: true
  workers: 2
  # What follows `everflow run`. Each item is passed as it stands.
  program: [/opt/everflow/examples/multi_worker.py, --checkpoints, /shared/checkpoints]
  # How often all the workers may start again after a failure.
  maxRestarts: 3
  port: 2222
  # Only your program can say whether it is making progress.
  livenessProbe: {}
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The tf.data service. It needs tls.certSecret, or `insecure`.
dask:
  enabled: false
  # Go without mutual TLS. Whoever can reach these pods can then run code in them.
  insecure: false
  port: 8786
  scheduler:
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}
    nodeSelector: {}
    tolerations: []
    affinity: {}
  workers:
    replicas: 2
    threads: 2
    resources:
      requests: {cpu: "1", memory: 1Gi}
      limits: {memory: 4Gi}
    nodeSelector: {}
    tolerations: []
    affinity: {}

# /shared in the training and Dask pods, for checkpoints and the compile cache.
checkpoints:
  persistence:
    enabled: true  # false gives each pod an emptyDir of its own
    existingClaim: ""  # used in place of a new claim
    storageClass: ""  # "" is the cluster's default, and "-" turns dynamic provisioning off
    annotations: {}
    size: 10Gi
    accessMode: ReadWriteMany
    subPath: ""

s3:
  # An outside store, with minio.enabled=false. "" then means AWS.
  endpoint: ""
  region: us-east-1
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For MinIO, one is made if none is named.
  credentialsSecret: ""

minio:
  enabled: true
  image:
    repository: quay.io/minio/minio
    tag: RELEASE.2025-01-20T14-49-07Z
    pullPolicy: IfNotPresent
  buckets: [everflow]
  port: 9000
  persistence:  # as checkpoints.persistence
    enabled: true
    existingClaim: ""
    storageClass: ""
    annotations: {}
    size: 50Gi
    accessMode: ReadWriteOnce
    subPath: ""
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

tls:
  # A Secret with tls.crt, tls.key and ca.crt. It turns on HTTPS for MinIO and mutual TLS for Dask.
  certSecret: ""
# A Secret of PEM certificates, under any keys, for S3 clients and MinIO to trust beside the system's.
trustedCertsSecret: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers outside the release that may reach MinIO and Dask.
  clients: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
