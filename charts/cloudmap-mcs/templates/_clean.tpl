{{/*
Rewrites the values as people type them into their plain form: a choice in any letter case, and one
item for a list. Helm renders templates in no promised order, so each that reads these begins with it.
*/}}
{{- define "cloudmap-mcs.clean" -}}
{{- $v := .Values }}
{{- range $path, $choices := include "cloudmap-mcs.choices" . | fromYaml }}
  {{- $keys := splitList "." $path }}
  {{- $parent := eq (len $keys) 1 | ternary $v (get $v (first $keys)) }}
  {{- range $choices }}
    {{- if eq (lower .) (get $parent (last $keys) | toString | trim | lower) }}{{ $_ := set $parent (last $keys) . }}{{ end }}
  {{- end }}
{{- end }}

{{- $whole := list "confirmMoveFrom" "extraArgs" "networkPolicy.egressPorts" }}
{{- range $path := concat $whole (list "cloudMap.preferNamespaces" "excludeNamespaces" "ignoreSliceManagers" "importMetadata.allow"
  "importMetadata.deny" "prefer" "externalNamespaces" "derivedServiceInherit" "alerts.disabled" "imagePullSecrets") }}
  {{- $keys := splitList "." $path }}
  {{- $parent := eq (len $keys) 1 | ternary $v (get $v (first $keys)) }}
  {{- $value := get $parent (last $keys) }}
  {{- if not (kindIs "slice" $value) }}
    {{- $items := regexFindAll `[^,\s]+` (include "cloudmap-mcs.text" $value) -1 | default list }}
    {{- $_ := set $parent (last $keys) (and $items (has $path $whole) | empty | ternary $items (list $value)) }}
  {{- end }}
{{- end }}

{{- $secrets := list }}
{{- range $v.imagePullSecrets }}{{ $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" .)) }}{{ end }}
{{- $_ := set $v "imagePullSecrets" $secrets }}
{{- $switch := dict "on" true "true" true "off" false "false" false }}
{{- $feed := toString $v.changeFeed | trim | lower }}
{{- if hasKey $switch $feed }}{{ $_ := set $v "changeFeed" (get $switch $feed) }}{{ end }}

{{- $tiers := list }}
{{- range regexFindAll `[^,\s]+` (include "cloudmap-mcs.text" $v.prefer | lower) -1 }}
  {{- $tiers = append $tiers (eq . "samecluster" | ternary "SameCluster" .) }}
{{- end }}
{{- $_ := set $v "prefer" (uniq $tiers) }}
{{- $_ := set $v "weight" (include "cloudmap-mcs.text" $v.weight | trim | trimSuffix "%" | trim) }}
{{- end }}

{{- define "cloudmap-mcs.choices" -}}
mode: [both, export, import]
cloudMap.format: [instances, packed]
log.level: [error, warn, info, debug, trace, "off"]
log.format: [json, text]
image.pullPolicy: [IfNotPresent, Always, Never]
{{- end }}
