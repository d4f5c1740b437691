{{/* Each takes [root, part], where the part is "minio" or "checkpoints". */}}

{{- define "everflow.volume" -}}
{{- $persistence := (get (first .).Values (last .)).persistence }}
{{- if $persistence.enabled }}
{{- $claim := $persistence.existingClaim | default (include "everflow.name" .) -}}
{name: {{ last . }}, persistentVolumeClaim: {claimName: {{ quote $claim }}}}
{{- else -}}
{name: {{ last . }}, emptyDir: {}}
{{- end }}
{{- end }}

{{/* The path comes third. */}}
{{- define "everflow.mount" -}}
{{- $part := index . 1 }}
{{- $subPath := (get (first .).Values $part).persistence.subPath -}}
{name: {{ $part }}, mountPath: {{ last . }}{{ with $subPath }}, subPath: {{ include "everflow.text" . }}{{ end }}}
{{- end }}

{{- define "everflow.claim" -}}
{{- $root := first . }}
{{- $persistence := (get $root.Values (last .)).persistence }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
{{- $name := include "everflow.name" . }}
{{- /* The API server would refuse a change too, but only with the rest of the upgrade applied. */}}
{{- $wanted := printf "storageClass=%s accessMode=%s" $persistence.storageClass $persistence.accessMode }}
{{- $live := lookup "v1" "PersistentVolumeClaim" $root.Release.Namespace $name }}
{{- $made := dig "metadata" "annotations" "everflow/made-with" $wanted $live }}
{{- if ne $made $wanted }}
{{- fail (printf "The claim %s was made with %q, which cannot become %q. Keep those values, set %s.persistence.existingClaim, or delete the claim and its data." $name $made $wanted (last .)) }}
{{- end }}
{{- $ours := dict "helm.sh/resource-policy" "keep" "everflow/made-with" $wanted -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "everflow.metadata" . | nindent 2 }}
  annotations: {{ merge $ours ($persistence.annotations | default dict) | toJson }}
spec:
  accessModes: [{{ $persistence.accessMode }}]
  {{- with $persistence.storageClass }}
  storageClassName: {{ ternary "" . (eq . "-") | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $persistence.size }}
{{- end }}
{{- end }}
