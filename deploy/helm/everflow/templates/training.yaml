{{- /* [root, the Job's name] */}}
{{- define "everflow.jobSpec" -}}
{{- $root := first . }}
{{- $job := last . }}
{{- $training := $root.Values.training }}
{{- $part := list $root "training" }}
{{- $addresses := list }}
{{- range until (int $training.workers) }}
{{- $addresses = append $addresses (printf "%s-%d.%s:%d" $job . (include "everflow.host" $part) (int $training.port)) }}
{{- end }}
{{- $awaited := list }}
{{- if $root.Values.minio.enabled }}
{{- $awaited = append $awaited (printf "%s:%d" (include "everflow.host" (list $root "minio")) (int $root.Values.minio.port)) }}
{{- end }}
{{- if $root.Values.dask.enabled }}
{{- $awaited = append $awaited (include "everflow.dispatcher" $root) }}
{{- end -}}
completionMode: Indexed
completions: {{ int $training.workers }}
parallelism: {{ int $training.workers }}
# One failure restarts every worker, and the Job fails when their restarts add up to this.
backoffLimit: {{ mul $training.maxRestarts $training.workers | add1 }}
# Two pods must never answer to one worker's name.
podReplacementPolicy: Failed
template:
  metadata:
    labels: {{- include "everflow.podLabels" $part | nindent 6 }}
    annotations: {{- include "everflow.runtimeAnnotations" $root | nindent 6 }}
  spec:
    restartPolicy: OnFailure
    subdomain: {{ include "everflow.name" $part }}
    {{- include "everflow.pod" (list $root $training) | nindent 4 }}
    {{- include "everflow.runtimePod" $root | nindent 4 }}
    {{- with $awaited }}
    initContainers:
      - name: wait
        {{- include "everflow.container" (list $root $training) | nindent 8 }}
        command: [python, -c, {{ include "everflow.literal" ($root.Files.Get "files/wait.py") }}]
        args: {{ toJson . }}
    {{- end }}
    containers:
      - name: worker
        {{- include "everflow.container" (list $root $training) | nindent 8 }}
        command: [everflow, run]
        args:
          {{- range $training.program }}
          - {{ include "everflow.literal" . }}
          {{- end }}
        env:
          - name: WORKER_INDEX
            valueFrom:
              fieldRef:
                fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          - name: TF_CONFIG
            value: '{"cluster": {"worker": {{ toJson $addresses }}}, "task": {"type": "worker", "index": $(WORKER_INDEX)}}'
          {{- include "everflow.runtimeEnv" $root | trim | nindent 10 }}
        ports:
          - containerPort: {{ int $training.port }}
        {{- with $training.livenessProbe }}
        livenessProbe: {{ toJson . }}
        {{- end }}
        volumeMounts: {{- include "everflow.runtimeMounts" $root | nindent 10 }}
{{- end }}

{{- if .Values.training.enabled }}
{{- $part := list . "training" }}
{{- /* A Job's pods cannot be changed. Named after its contents, it is replaced when they differ. */}}
{{- $digest := include "everflow.jobSpec" (list . "job") | fromYaml | toJson | sha256sum | trunc 8 }}
{{- $job := printf "%s-%s" (include "everflow.name" $part) $digest }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $job }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "everflow.labels" $part | nindent 4 }}
spec: {{- include "everflow.jobSpec" (list . $job) | nindent 2 }}
---
{{ include "everflow.service" (append $part .Values.training.port) }}
  clusterIP: None
  publishNotReadyAddresses: true
{{- end }}
