{{- if or .Values.training.enabled .Values.dask.enabled }}
{{ include "everflow.claim" (list . "checkpoints") }}
{{- end }}
---
{{- if .Values.minio.enabled }}
{{ include "everflow.claim" (list . "minio") }}
{{- end }}
