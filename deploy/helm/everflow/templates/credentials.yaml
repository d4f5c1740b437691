{{- if and .Values.minio.enabled (not .Values.s3.credentialsSecret) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "everflow.credentialsSecret" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "everflow.metadata" (list . "s3") | nindent 2 }}
data:
  {{- /* Running pods hold the keys, so an upgrade keeps them. */}}
  {{- range $key, $length := dict "AWS_ACCESS_KEY_ID" 20 "AWS_SECRET_ACCESS_KEY" 40 }}
  {{ $key }}: {{ dig "data" $key (randAlphaNum $length | b64enc) $live | quote }}
  {{- end }}
{{- end }}
