{{/* Templates that take a list take the root context first. */}}

{{/* A YAML string that gives back exactly this text. Helm would drop a literal "<no value>". */}}
{{- define "everflow.text" -}}
{{ quote . | replace "<" "\\u003c" }}
{{- end }}

{{/* The same for an argument or a variable, where Kubernetes would expand $(NAME). */}}
{{- define "everflow.literal" -}}
{{ include "everflow.text" (replace "$" "$$" .) }}
{{- end }}

{{/* [root, part]. A release's name may be too long for a worker's host name, or not be a DNS label. */}}
{{- define "everflow.name" -}}
{{- $release := (first .).Release.Name }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,35}$" $release) }}
{{- $release = printf "ef-%s-%s" (replace "." "-" $release | trunc 24) (sha256sum $release | trunc 8) }}
{{- end }}
{{- $release }}-{{ last . }}
{{- end }}

{{/* [root, part]: the host name of its Service. */}}
{{- define "everflow.host" -}}
{{ include "everflow.name" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "everflow.releaseLabels" -}}
app.kubernetes.io/name: everflow
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* [root, part]. Selectors and a Job's pods cannot change, so these hold no version. */}}
{{- define "everflow.podLabels" -}}
{{ include "everflow.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* [root, part] */}}
{{- define "everflow.labels" -}}
{{- $root := first . -}}
{{ include "everflow.podLabels" . }}
app.kubernetes.io/version: {{ quote $root.Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: everflow-{{ replace "+" "_" $root.Chart.Version }}
{{- end }}

{{/* [root, part] */}}
{{- define "everflow.metadata" -}}
name: {{ include "everflow.name" . }}
namespace: {{ quote (first .).Release.Namespace }}
labels: {{- include "everflow.labels" . | nindent 2 }}
{{- end }}

{{/* Empty where an outside store is reached without keys. */}}
{{- define "everflow.credentialsSecret" -}}
{{ .Values.s3.credentialsSecret | default (ternary (include "everflow.name" (list . "s3")) "" .Values.minio.enabled) }}
{{- end }}

{{- define "everflow.endpoint" -}}
{{- if .Values.minio.enabled -}}
http{{ if .Values.tls.certSecret }}s{{ end }}://{{ include "everflow.host" (list . "minio") }}:{{ int .Values.minio.port }}
{{- else -}}
{{ .Values.s3.endpoint }}
{{- end }}
{{- end }}

{{- define "everflow.dispatcher" -}}
{{ include "everflow.host" (list . "scheduler") }}:{{ int .Values.dask.port }}
{{- end }}
