{{- /* These are templates because Helm never upgrades what is in a chart's crds/ folder. */}}
{{- if .Values.crds.install }}
{{- $versionLabel := "multicluster.x-k8s.io/release-version" }}
{{- $revisionLabel := "multicluster.x-k8s.io/crd-schema-revision" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if or $.Values.crds.clusterProperty (ne $crd.spec.names.kind "ClusterProperty") }}

{{- $present := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $version := dig "metadata" "labels" $versionLabel "" $present }}
{{- $ourVersion := dig "metadata" "labels" $versionLabel "" $crd }}
{{- if and $ourVersion (regexMatch `^v?[0-9]+\.[0-9]+\.[0-9]+([-+][-+.0-9A-Za-z]+)?$` $version) }}
  {{- $revision := dig "metadata" "labels" $revisionLabel "0" $present | atoi }}
  {{- $ourRevision := dig "metadata" "labels" $revisionLabel "0" $crd | atoi }}
  {{- $order := (semver $version).Compare (semver $ourVersion) }}
  {{- if or (gt $order 0) (and (eq $order 0) (gt $revision $ourRevision)) }}
    {{- fail (printf "the cluster has a newer CRD %s (%s revision %d) than this chart (%s revision %d): keep it with --set crds.install=false"
      $crd.metadata.name $version $revision $ourVersion $ourRevision) }}
  {{- end }}
{{- end }}

{{- $keep := dict "metadata" (dict "annotations" (include "cloudmap-mcs.keep" $ | fromYaml)) }}
---
{{ mergeOverwrite $crd $keep | toYaml }}
{{- end }}
{{- end }}
{{- end }}
