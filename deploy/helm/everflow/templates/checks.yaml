{{- /* Values that are each valid, but not together. */}}
{{- with .Values }}
{{- if and .dask.enabled (not .tls.certSecret) (not .dask.insecure) }}
{{- fail "Whoever can reach Dask can run code in it. Set tls.certSecret for mutual TLS, or dask.insecure=true if you trust the network." }}
{{- end }}
{{- if and .dask.insecure .tls.certSecret }}
{{- fail "tls.certSecret turns on mutual TLS for Dask, so dask.insecure must be false." }}
{{- end }}
{{- if and .minio.enabled .s3.endpoint }}
{{- fail "s3.endpoint names an outside store, so minio.enabled must be false." }}
{{- end }}
{{- $volume := .checkpoints.persistence }}
{{- $isShared := or .dask.enabled (and .training.enabled (gt (int .training.workers) 1)) }}
{{- if and $isShared $volume.enabled (not $volume.existingClaim) (eq $volume.accessMode "ReadWriteOncePod") }}
{{- fail "Several pods mount the checkpoints, so checkpoints.persistence.accessMode cannot be ReadWriteOncePod." }}
{{- end }}
{{- end }}
