{{- /* [root, part, its values, the arguments of `everflow serve`] */}}
{{- define "everflow.daskTemplate" -}}
{{- $root := first . }}
{{- $part := slice . 0 2 }}
{{- $placed := list $root (index . 2) }}
{{- $port := int $root.Values.dask.port }}
{{- $probe := list "python" "-I" "-S" "-c" ($root.Files.Get "files/probe.py") (toString $port) -}}
selector:
  matchLabels: {{- include "everflow.podLabels" $part | nindent 4 }}
template:
  metadata:
    labels: {{- include "everflow.podLabels" $part | nindent 6 }}
    annotations: {{- include "everflow.runtimeAnnotations" $root | nindent 6 }}
  spec:
    {{- include "everflow.pod" $placed | nindent 4 }}
    {{- include "everflow.runtimePod" $root | nindent 4 }}
    containers:
      - name: {{ last $part }}
        {{- include "everflow.container" $placed | nindent 8 }}
        command: [everflow, serve]
        args: {{ concat (last .) (list "--host" "$(POD_IP)" "--port" (toString $port) "--ready-file" "/tmp/ready") | toJson }}
        env:
          - name: POD_IP
            valueFrom: {fieldRef: {fieldPath: status.podIP}}
          {{- include "everflow.runtimeEnv" $root | trim | nindent 10 }}
        ports:
          - containerPort: {{ $port }}
        startupProbe:
          exec: {command: {{ toJson $probe }}}
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 60
        # A worker is ready once the scheduler has taken it in.
        readinessProbe:
          exec: {command: [test, -s, /tmp/ready]}
          periodSeconds: 5
          timeoutSeconds: 5
        # Patient, since a task may hold the interpreter's lock for a while.
        livenessProbe:
          exec: {command: {{ toJson $probe }}}
          periodSeconds: 30
          timeoutSeconds: 25
          failureThreshold: 10
        volumeMounts: {{- include "everflow.runtimeMounts" $root | nindent 10 }}
{{- end }}

{{- if .Values.dask.enabled }}
{{- $dask := .Values.dask }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "everflow.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: 1
  # Two schedulers would split the workers between them.
  strategy: {type: Recreate}
  {{- include "everflow.daskTemplate" (list . "scheduler" $dask.scheduler (list "dispatcher" "--work-dir" "/shared/dispatcher")) | nindent 2 }}
---
{{ include "everflow.service" (list . "scheduler" $dask.port) }}
---
{{- $arguments := list "worker" "--dispatcher" (include "everflow.dispatcher" .) "--threads" (int $dask.workers.threads | toString) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "everflow.metadata" (list . "dask-worker") | nindent 2 }}
spec:
  replicas: {{ int $dask.workers.replicas }}
  # A pickled pipeline needs the same code on every worker.
  strategy: {type: Recreate}
  {{- include "everflow.daskTemplate" (list . "dask-worker" $dask.workers $arguments) | nindent 2 }}
{{- end }}
