{{- if and .Values.rbac.create .Values.rbac.usersMayView }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "cloudmap-mcs.name" . }}-view
  labels:
    {{- include "cloudmap-mcs.labelsWith" (list . (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports, serviceimports]
    verbs: [get, list, watch]
  - apiGroups: [cloudmap-mcs.internal]
    resources: [exportedselectors]
    verbs: [get, list, watch]
{{- end }}
{{- if and .Values.rbac.create .Values.rbac.usersMayExport }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "cloudmap-mcs.name" . }}-edit
  labels:
    {{- include "cloudmap-mcs.labelsWith" (list . (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | nindent 4 }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
