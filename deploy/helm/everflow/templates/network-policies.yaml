{{- if .Values.networkPolicy.enabled }}
{{- if .Values.training.enabled }}
{{- $part := list . "training" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "everflow.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "everflow.podLabels" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # On every port, since gloo and the store take free ones.
    - from:
        - podSelector:
            matchLabels: {{- include "everflow.podLabels" $part | nindent 14 }}
{{- end }}
{{- range $name, $values := dict "minio" .Values.minio "scheduler" .Values.dask "dask-worker" .Values.dask }}
{{- if $values.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "everflow.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "everflow.podLabels" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ int $values.port }}
      from:
        - podSelector:
            matchLabels: {{- include "everflow.releaseLabels" $ | nindent 14 }}
        {{- range $.Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
