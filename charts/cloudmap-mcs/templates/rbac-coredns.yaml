{{- /* Kept on uninstall: a CoreDNS that serves clusterset.local never becomes ready without it. */}}
{{- if and .Values.rbac.create .Values.coredns.rbac (ne (toString .Values.mode) "export") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "cloudmap-mcs.name" . }}-coredns
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
  annotations:
    {{- include "cloudmap-mcs.keep" . | nindent 4 }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "cloudmap-mcs.name" . }}-coredns
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
  annotations:
    {{- include "cloudmap-mcs.keep" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "cloudmap-mcs.name" . }}-coredns
subjects:
  - kind: ServiceAccount
    name: {{ .Values.coredns.serviceAccount | quote }}
    namespace: {{ .Values.coredns.namespace | quote }}
{{- end }}
