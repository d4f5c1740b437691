"""The tf.data service: pipelines that run on Dask workers, to feed trainers or to write snapshots."""
