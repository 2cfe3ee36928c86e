{{/* A cluster needs one controller, so the name leaves out the release's, and a second release collides. */}}
{{- define "cloudmap-mcs.name" -}}
{{ .Values.fullnameOverride | default "cloudmap-mcs" }}
{{- end }}

{{- define "cloudmap-mcs.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "cloudmap-mcs.name" .) }}
{{- end }}

{{- define "cloudmap-mcs.leaseNamespace" -}}
{{ .Values.leaderElection.namespace | default .Release.Namespace }}
{{- end }}

{{- define "cloudmap-mcs.selector" -}}
app.kubernetes.io/name: cloudmap-mcs
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context and more labels. None can replace the selector's. */}}
{{- define "cloudmap-mcs.labelsWith" -}}
{{- $root := first . }}
{{- $standard := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") }}
{{- $selector := include "cloudmap-mcs.selector" $root | fromYaml }}
{{- mergeOverwrite $standard ($root.Values.commonLabels | default dict) (last . | default dict) $selector | toYaml }}
{{- end }}

{{- define "cloudmap-mcs.labels" -}}
{{ include "cloudmap-mcs.labelsWith" (list . dict) }}
{{- end }}

{{/* Annotations that make Helm, Argo CD and Flux leave an object in place. */}}
{{- define "cloudmap-mcs.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false,Prune=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Takes the root context and an object that was looked up. Empty for false. */}}
{{- define "cloudmap-mcs.isAnotherReleases" -}}
{{- $release := (first .).Release }}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" (last .) }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" (last .) }}
{{- if and $name (or (ne $name $release.Name) (ne $namespace $release.Namespace)) }}true{{ end }}
{{- end }}

{{/* A value as a flag takes it. JSON writes a long number in full, where toString gives 1.2e+11. */}}
{{- define "cloudmap-mcs.text" -}}
{{- if kindIs "string" . }}
  {{- . }}
{{- else if kindIs "slice" . }}
  {{- range $index, $item := . }}{{ if $index }},{{ end }}{{ include "cloudmap-mcs.text" $item }}{{ end }}
{{- else if kindIs "map" . }}
  {{- $pairs := list }}
  {{- range $key, $item := . }}
    {{- $pairs = append $pairs (printf "%s=%s" $key (include "cloudmap-mcs.text" $item)) }}
  {{- end }}
  {{- join "," $pairs }}
{{- else if not (kindIs "invalid" .) }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{/* Empty for false. `helm upgrade --reuse-values` can leave the value absent, which means true. */}}
{{- define "cloudmap-mcs.checksReachability" -}}
{{- if ne (toString .Values.checkReachability) "false" }}true{{ end }}
{{- end }}

{{/* Likewise, an absent value means the default. */}}
{{- define "cloudmap-mcs.preStopSeconds" -}}
{{- include "cloudmap-mcs.text" (get (.Values.deploys | default dict) "preStopSeconds") | default "15" | atoi }}
{{- end }}

{{/* The version of the admission policy's API. Empty if the cluster lacks it, or the policy is off. */}}
{{- define "cloudmap-mcs.policyApi" -}}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $api = . }}{{ end }}
{{- end }}
{{- if and (ne (include "cloudmap-mcs.preStopSeconds" .) "0") (ne (toString .Values.mode) "import") }}{{ $api }}{{ end }}
{{- end }}

{{/* The value `peers` in any of its forms, as a JSON object with a list of ranges for each id. */}}
{{- define "cloudmap-mcs.peers" -}}
{{- $peers := dict }}
{{- $word := `[^,;\s]+` }}
{{- if kindIs "map" .Values.peers }}
  {{- range $id, $ranges := .Values.peers }}
    {{- $_ := set $peers $id (regexFindAll $word (include "cloudmap-mcs.text" $ranges) -1 | default list) }}
  {{- end }}
{{- else }}
  {{- /* A range belongs to the id before it, since --set splits a list at every comma. */}}
  {{- $id := "" }}
  {{- range regexFindAll $word (regexReplaceAll `\s*=\s*` (include "cloudmap-mcs.text" .Values.peers) "=") -1 }}
    {{- $ranges := regexSplit "=" . 2 }}
    {{- if or (contains "=" .) (not (regexMatch `[.:/]` .)) }}
      {{- $id = first $ranges }}
      {{- $ranges = rest $ranges }}
    {{- end }}
    {{- $_ := set $peers $id (concat (get $peers $id | default list) $ranges | default list) }}
  {{- end }}
{{- end }}
{{- toJson $peers }}
{{- end }}

{{- define "cloudmap-mcs.image" -}}
{{- $image := .Values.image }}
{{- $image.repository }}:{{ include "cloudmap-mcs.text" $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}
