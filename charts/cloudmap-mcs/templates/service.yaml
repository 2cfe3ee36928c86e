apiVersion: v1
kind: Service
metadata:
  name: {{ include "cloudmap-mcs.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "cloudmap-mcs.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
