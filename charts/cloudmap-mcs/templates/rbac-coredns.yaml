{{- include "cloudmap-mcs.clean" . -}}
{{- /*
Kept on uninstall, since CoreDNS cannot serve clusterset.local without them. Helm refuses objects
that a release of another name left behind, so those serve on as they are.
*/}}
{{- if and .Values.rbac.create .Values.coredns.rbac (ne (toString .Values.mode) "export") }}
{{- $name := printf "%s-coredns" (include "cloudmap-mcs.name" .) }}
{{- $subject := dict "kind" "ServiceAccount" "name" (toString .Values.coredns.serviceAccount) "namespace" (toString .Values.coredns.namespace) }}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name }}
{{- $binding := lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" $name }}
{{- if not (include "cloudmap-mcs.isAnotherReleases" (list . $role)) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
  annotations:
    {{- include "cloudmap-mcs.keep" . | nindent 4 }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
{{- end }}
{{- if not (include "cloudmap-mcs.isAnotherReleases" (list . $binding)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
  annotations:
    {{- include "cloudmap-mcs.keep" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $subject.name | quote }}
    namespace: {{ $subject.namespace | quote }}
{{- else if not (has $subject ($binding.subjects | default list)) }}
  {{- fail (printf "an earlier release bound the role %s to another account than %s/%s: run `kubectl delete clusterrolebinding %s` and try again"
    $name $subject.namespace $subject.name $name) }}
{{- end }}
{{- end }}
