{{- include "cloudmap-mcs.clean" . -}}
{{- if .Values.rbac.create }}
{{- $name := include "cloudmap-mcs.name" . }}
{{- $lease := "aws-cloud-map-mcs-controller-for-k8s-lock" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- if not (and (include "cloudmap-mcs.text" .Values.clusterId) (include "cloudmap-mcs.text" .Values.clustersetId)) }}
  - apiGroups: [about.k8s.io]
    resources: [clusterproperties]
    verbs: [list, watch]
  {{- end }}
  {{- $verbs := eq (toString .Values.mode) "export" | ternary "[list, watch]" "[get, list, watch, create, patch, delete]" }}
  - apiGroups: [""]
    resources: [services]
    verbs: {{ $verbs }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: {{ $verbs }}
  {{- if and .Values.externalNamespaces (eq (toString .Values.mode) "export") }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [create, patch, delete]
  {{- end }}
  {{- if ne (toString .Values.mode) "import" }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [list, watch, patch{{ if .Values.autoExportSelector }}, create, delete{{ end }}]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status]
    verbs: [patch]
  # Shows whether the AWS controller ran here. A Role cannot grant it, since that namespace may not exist.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease }}]
    verbs: [get]
  {{- end }}
  {{- if include "cloudmap-mcs.policyApi" . }}
  - apiGroups: [cloudmap-mcs.internal]
    resources: [exportedselectors]
    verbs: [list, watch, create, patch, delete]
  {{- end }}
  {{- if ne (toString .Values.mode) "export" }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cloudmap-mcs.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- if and .Values.coredns.rbac (ne (toString .Values.mode) "export") }}
---
# So that `doctor` in the pod can check DNS, and print the Corefile with our lines.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-doctor
  namespace: kube-system
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [coredns, node-local-dns]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [coredns]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-doctor
  namespace: kube-system
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-doctor
subjects:
  - kind: ServiceAccount
    name: {{ include "cloudmap-mcs.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- if .Values.leaderElection.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-election
  namespace: {{ include "cloudmap-mcs.leaseNamespace" . | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease }}]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-election
  namespace: {{ include "cloudmap-mcs.leaseNamespace" . | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-election
subjects:
  - kind: ServiceAccount
    name: {{ include "cloudmap-mcs.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- end }}
