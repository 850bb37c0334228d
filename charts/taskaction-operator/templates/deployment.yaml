{{- if and (gt (int .Values.replicas) 1) (not .Values.leaderElect) }}
{{- fail "more than one replica needs leaderElect: true" }}
{{- end }}
{{- $targets := list "local" }}
{{- range .Values.targets }}{{ $targets = append $targets .name }}{{ end }}
{{- range .Values.defaultTargets }}
{{- if not (has . $targets) }}
{{- fail (printf "defaultTargets: there is no target named %q, only %s" . (join ", " $targets)) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "taskaction.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.leaderElect }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "taskaction.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "taskaction.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/config" (include "taskaction.config" . | sha256sum) }}
        {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "taskaction.serviceAccount" . }}
      # Only a create that cannot be repeated, as on a connector, keeps the operator this long.
      terminationGracePeriodSeconds: 80
      # A Service named taskaction would otherwise set TASKACTION_* variables.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "taskaction.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "taskaction.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config=/etc/taskaction/config.yaml
          {{- range $field, $value := pick .Values "env" "envFrom" "resources" "securityContext" }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if include "taskaction.secureMetrics" . }}
            - {name: metrics, containerPort: 8443}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/taskaction, readOnly: true}
            {{- if include "taskaction.inlineKubeconfigs" . | fromYaml }}
            - {name: inline-kubeconfigs, mountPath: /etc/taskaction-kubeconfigs, readOnly: true}
            {{- end }}
            {{- if include "taskaction.metricsSecret" . }}
            - {name: metrics-tls, mountPath: /etc/taskaction-tls, readOnly: true}
            {{- end }}
            {{- if .Values.flyte.enabled }}
            - {name: flyte-config, mountPath: /etc/flyte/config.d, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "taskaction.fullname" . }}}
        {{- if include "taskaction.inlineKubeconfigs" . | fromYaml }}
        - name: inline-kubeconfigs
          secret: {secretName: {{ include "taskaction.fullname" . }}}
        {{- end }}
        {{- with include "taskaction.metricsSecret" . }}
        - name: metrics-tls
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- if .Values.flyte.enabled }}
        - name: flyte-config
          projected:
            sources:
              - configMap: {name: {{ required "flyte.configMap must name Flyte's ConfigMap" .Values.flyte.configMap | quote }}}
              {{- with .Values.flyte.secret }}
              - secret: {name: {{ . | quote }}}
              {{- end }}
              {{- range .Values.flyte.extraConfigMaps }}
              - configMap: {name: {{ . | quote }}}
              {{- end }}
              {{- range .Values.flyte.extraSecrets }}
              - secret: {name: {{ . | quote }}}
              {{- end }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
