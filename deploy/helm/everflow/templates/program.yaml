{{- if .Values.files }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "everflow.metadata" (list . "program") | nindent 2 }}
data:
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ include "everflow.text" $text }}
  {{- end }}
{{- end }}
