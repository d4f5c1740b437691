{{- if .Values.minio.enabled }}
{{- $minio := .Values.minio }}
{{- $part := list . "minio" }}
{{- $port := int $minio.port }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.certSecret) }}
{{- $data := include "everflow.mount" (list . "minio" "/data") }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "everflow.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  # Two servers must not share the data.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "everflow.podLabels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "everflow.podLabels" $part | nindent 8 }}
    spec:
      {{- include "everflow.pod" (list . $minio) | nindent 6 }}
      initContainers:
        # On a single drive, a folder is a bucket.
        - name: buckets
          {{- include "everflow.container" (list . $minio) | nindent 10 }}
          command: [mkdir, -p]
          args:
            {{- range $minio.buckets }}
            - /data/{{ . }}
            {{- end }}
          volumeMounts:
            - {{ $data }}
      containers:
        - name: minio
          {{- include "everflow.container" (list . $minio) | nindent 10 }}
          command: [minio, server]
          args: [/data, --address, "[$(POD_IP)]:{{ $port }}", --certs-dir, /etc/minio/certs]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- range $name, $key := dict "MINIO_ROOT_USER" "AWS_ACCESS_KEY_ID" "MINIO_ROOT_PASSWORD" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ $name }}
              valueFrom: {secretKeyRef: {name: {{ include "everflow.credentialsSecret" $ | quote }}, key: {{ $key }}}}
            {{- end }}
            - {name: HOME, value: /tmp}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: MINIO_CALLHOME_ENABLE, value: "off"}
          ports:
            - containerPort: {{ $port }}
          startupProbe:
            httpGet: {path: /minio/health/live, port: {{ $port }}, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /minio/health/cluster, port: {{ $port }}, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /minio/health/live, port: {{ $port }}, scheme: {{ $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - {{ $data }}
            - {name: tmp, mountPath: /tmp}
            - {name: certs, mountPath: /etc/minio/certs}
            {{- if .Values.trustedCertsSecret }}
            - {name: trusted, mountPath: /etc/minio/certs/CAs, readOnly: true}
            {{- end }}
      volumes:
        - {{ include "everflow.volume" $part }}
        - {name: tmp, emptyDir: {}}
        - name: certs
          {{- with .Values.tls.certSecret }}
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items:
              - {key: tls.crt, path: public.crt}
              - {key: tls.key, path: private.key}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.trustedCertsSecret }}
        - name: trusted
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
{{ include "everflow.service" (append $part $port) }}
{{- end }}
