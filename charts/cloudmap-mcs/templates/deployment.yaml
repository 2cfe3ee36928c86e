{{- include "cloudmap-mcs.clean" . -}}
{{- include "cloudmap-mcs.check" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "cloudmap-mcs.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.leaderElection.enabled }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "cloudmap-mcs.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cloudmap-mcs.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "cloudmap-mcs.serviceAccount" . | quote }}
      # A Service's variables could pass for flags.
      enableServiceLinks: false
      {{- range $field, $value := dict
        "affinity" .Values.affinity
        "imagePullSecrets" .Values.imagePullSecrets
        "nodeSelector" .Values.nodeSelector
        "priorityClassName" .Values.priorityClassName
        "securityContext" .Values.podSecurityContext
        "tolerations" .Values.tolerations
        "volumes" .Values.extraVolumes }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ours := dict "labelSelector" (dict "matchLabels" (include "cloudmap-mcs.selector" $ | fromYaml)) }}
        {{- range . }}
        {{- hasKey . "labelSelector" | ternary . (merge (deepCopy .) $ours) | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          image: {{ include "cloudmap-mcs.image" . | quote }}
          {{- with include "cloudmap-mcs.args" . }}
          args:
            {{- . | nindent 12 }}
          {{- end }}
          env:
            {{- include "cloudmap-mcs.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
            - name: probes
              containerPort: {{ int .Values.probes.port }}
          # Both answer from memory, so an outage of Cloud Map or the API server restarts nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict
            "envFrom" .Values.extraEnvFrom
            "imagePullPolicy" .Values.image.pullPolicy
            "resources" .Values.resources
            "securityContext" .Values.securityContext
            "volumeMounts" .Values.extraVolumeMounts }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
