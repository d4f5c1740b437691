{{/* [root, the part's values]: what every pod has. */}}
{{- define "everflow.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- with $values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* [root, the part's values]: what every container has. */}}
{{- define "everflow.container" -}}
{{- $root := first . }}
{{- $image := (last .).image | default $root.Values.image -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{ toJson $root.Values.securityContext }}
resources: {{ toJson (last .).resources }}
{{- end }}

{{/* [root, part, port]: a Service for the part's container port of that number. */}}
{{- define "everflow.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "everflow.metadata" (initial .) | nindent 2 }}
spec:
  selector: {{- include "everflow.podLabels" (initial .) | nindent 4 }}
  ports:
    - port: {{ int (last .) }}
{{- end }}

{{/* The rest is for the pods that run everflow: training and Dask. */}}

{{- define "everflow.runtimeAnnotations" -}}
checksum/files: {{ toJson .Values.files | sha256sum | quote }}
{{- end }}

{{/* Fields of the pod. */}}
{{- define "everflow.runtimePod" -}}
{{- with .Values.serviceAccountName -}}
serviceAccountName: {{ quote . }}
{{ end -}}
# As process 1, Python would ignore SIGTERM and leave orphans unreaped.
shareProcessNamespace: true
volumes:
  - {name: tmp, emptyDir: {}}
  - {{ include "everflow.volume" (list . "checkpoints") }}
  {{- if .Values.files }}
  - name: program
    configMap: {name: {{ include "everflow.name" (list . "program") }}}
  {{- end }}
  {{- with .Values.tls.certSecret }}
  - name: tls
    secret:
      secretName: {{ quote . }}
      defaultMode: 0440
      items:
        - {key: ca.crt, path: ca.crt}
        {{- if $.Values.dask.enabled }}
        - {key: tls.crt, path: tls.crt}
        - {key: tls.key, path: tls.key}
        {{- end }}
  {{- end }}
  {{- with .Values.trustedCertsSecret }}
  - name: trusted
    secret: {secretName: {{ quote . }}}
  {{- end }}
{{- end }}

{{- define "everflow.runtimeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {{ include "everflow.mount" (list . "checkpoints" "/shared") }}
{{- if .Values.files }}
- {name: program, mountPath: /program, readOnly: true}
{{- end }}
{{- if .Values.tls.certSecret }}
- {name: tls, mountPath: /etc/everflow/tls, readOnly: true}
{{- end }}
{{- if .Values.trustedCertsSecret }}
- {name: trusted, mountPath: /etc/everflow/trusted, readOnly: true}
{{- end }}
{{- end }}

{{/* The chart's own variables, as a map. */}}
{{- define "everflow.settings" -}}
HOME: /tmp
TMPDIR: /tmp
PYTHONUNBUFFERED: "1"
EVERFLOW_CACHE_DIR: /shared/compile-cache
# fsGroup makes the volume writable by its group.
EVERFLOW_CACHE_SHARED: "1"
AWS_REGION: {{ quote .Values.s3.region }}
{{- if .Values.files }}
PYTHONPATH: /program
{{- end }}
{{- with include "everflow.endpoint" . }}
AWS_ENDPOINT_URL_S3: {{ quote . }}
{{- end }}
{{- if include "everflow.credentialsSecret" . }}
AWS_EC2_METADATA_DISABLED: "true"
{{- end }}
{{- if and .Values.minio.enabled .Values.tls.certSecret }}
S3_CA_FILE: /etc/everflow/tls/ca.crt
{{- end }}
{{- if .Values.trustedCertsSecret }}
S3_CA_PATH: /etc/everflow/trusted
{{- end }}
{{- if .Values.dask.enabled }}
DATA_SERVICE_ADDRESS: grpc://{{ include "everflow.dispatcher" . }}
{{- if .Values.tls.certSecret }}
EVERFLOW_TLS_CA: /etc/everflow/tls/ca.crt
EVERFLOW_TLS_CERT: /etc/everflow/tls/tls.crt
EVERFLOW_TLS_KEY: /etc/everflow/tls/tls.key
{{- else if .Values.dask.insecure }}
EVERFLOW_INSECURE: "1"
{{- end }}
{{- end }}
{{- end }}

{{- define "everflow.runtimeEnv" -}}
{{- $given := .Values.env | default dict }}
{{- $settings := include "everflow.settings" . | fromYaml }}
{{- range $name, $value := $given }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- range $name, $value := $settings }}
- {name: {{ quote $name }}, value: {{ include "everflow.literal" $value }}}
{{- end }}
{{- with $secret := include "everflow.credentialsSecret" . }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
{{- if not (hasKey $given .) }}
- name: {{ . }}
  valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
