apiVersion: v2
name: everflow
description: Multi-worker training on everflow, with a tf.data service on Dask and S3 storage
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
