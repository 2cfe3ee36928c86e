{{/* What the schema could reject only by printing a regular expression. Each message says what to write. */}}
{{- define "cloudmap-mcs.check" -}}
{{- $v := .Values }}

{{- $label := list `^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$` "one DNS label: up to 63 lower-case letters, digits and dashes, with no dash at either end" }}
{{- $name := list `^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$` "up to 55 lower-case letters, digits and dashes, starting with a letter" }}
{{- $clusterset := list `^[!-~]{1,128}$` "up to 128 ASCII characters without spaces" }}
{{- $region := list `^[a-z]+(-[a-z]+)+-[0-9]+$` "an AWS region, such as us-west-2" }}
{{- $role := list `^arn:[a-z-]+:iam::[0-9]{12}:role/\S+$` "a role's ARN, such as arn:aws:iam::111122223333:role/cloudmap-mcs" }}
{{- $namespace := list `^[!-9;-~]{1,255}$` "the namespace's name, not its ARN: up to 255 ASCII characters without spaces or colons" }}
{{- $preference := list `^(ns-[a-z0-9]+|arn:[^\s,]+|[0-9]{12})$` "a namespace's id or ARN, or an account's 12 digits in quotes" }}
{{- $url := list `^https?://[^\s/]\S*$` "a URL that starts with https:// or http://" }}
{{- $part := `[0-9]+ ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)` }}
{{- $timeout := list (printf `^[1-9][0-9]* ?%s( ?%s)*$` (trimPrefix "[0-9]+ ?" $part) $part) "a duration above zero with its unit, such as 30s or 1m30s" }}
{{- $duration := list (printf `^(0|%s( ?%s)*)$` $part $part) "0, or a duration with its unit, such as 30s or 1m30s" }}
{{- $rate := list `^([1-9][0-9]{0,5}(\.[0-9]+)?|0\.0{0,2}[1-9][0-9]*|1000000)$` "a number from 0.001 to 1000000, such as 20 or 0.5" }}
{{- $budget := list `^([1-9][0-9]{0,5}(\.[0-9]+)?|0\.0{0,2}[1-9][0-9]*)/[1-9][0-9]{0,5}$` "calls a second and a burst, such as 4/80" }}
{{- $share := list `^(0|0?\.[0-9]+|1(\.0+)?)$` "a number from 0 to 1, such as 0.25" }}
{{- $key := list `^([-a-z0-9.]+/)?([A-Za-z0-9][-A-Za-z0-9_.]*\*?|\*)$` "a key such as example.com/team, or a prefix and a star such as example.com/*" }}
{{- $word := `[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?` }}
{{- $qualified := printf `([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?%s` $word }}
{{- $term := ` *(! *K|K( *(==?|!=) *(W)?| +(in|notin) *\( *(W)? *(, *(W)? *)*\))?) *` | replace "K" $qualified | replace "W" $word }}
{{- $selector := list (printf `^,*%s(,(%s| *))*$` $term $term) "a label selector in ASCII, such as mesh=on or team in (shop,pay)" }}
{{- $zone := list `^[A-Za-z0-9][-A-Za-z0-9_.]*$` "a zone's id, such as usw2-az1" }}
{{- $tagValue := list `^[^,]{0,256}$` "up to 256 characters, without a comma" }}
{{- $repository := list `^([^\s/@]+/)*[^\s/:@]+$` "the image's name alone; its tag goes in image.tag" }}
{{- $tag := list `^\w[-\w.]{0,127}$` "a tag, such as 1.2.3; a digest goes in image.digest" }}
{{- $digest := list `^sha256:[0-9a-f]{64}$` "sha256: and 64 hexadecimal digits" }}

{{- $forms := dict
  "clusterId" $label
  "clustersetId" $clusterset
  "aws.region" $region
  "aws.irsaRoleArn" $role
  "cloudMap.region" $region
  "cloudMap.namespace" $namespace
  "cloudMap.preferNamespaces" $preference
  "cloudMap.tags" $tagValue
  "cloudMap.roleArn" $role
  "cloudMap.externalId" (list `^\S+$` "the id without spaces")
  "cloudMap.endpoint" $url
  "cloudMap.discoveryEndpoint" $url
  "cloudMap.timeout" $timeout
  "cloudMap.qps" $rate
  "cloudMap.rates" $budget
  "cloudMap.emptyServiceTtl" $duration
  "namespaceSelector" $selector
  "excludeNamespaces" $label
  "ignoreSliceManagers" (list `^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$` "a label value, such as sync.example.com")
  "importMetadata.allow" $key
  "importMetadata.deny" $key
  "zoneIds" $zone
  "changeFeed" (list `^(true|false)$` "true or false")
  "pollInterval" $timeout
  "clusterTtl" $duration
  "failoverMinShare" $share
  "weight" (list `^0*(100|[0-9]{1,2})$` "a whole number from 0 to 100")
  "prefer" (list (printf `^(SameCluster|%s)$` (first $label | trimAll "^$")) "SameCluster or cluster ids")
  "deploys.preStopSeconds" (list `^[0-9]{1,4}$` "whole seconds below 10000 without a unit, such as 15")
  "takeoverGracePeriod" $duration
  "leaderElection.namespace" $label
  "externalNamespaces" $namespace
  "autoExportSelector" $selector
  "derivedServiceLabels" (list `^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$` "a label value, such as platform")
  "derivedServiceInherit" $key
  "kubeApi.qps" $rate
  "kubeApi.timeout" $timeout
  "kubeApi.listTimeout" $timeout
  "image.repository" $repository
  "image.tag" $tag
  "image.digest" $digest
  "fullnameOverride" $name
  "coredns.namespace" $label
  "serviceMonitor.interval" $timeout
  "alerts.runbookUrl" $url
  "dashboard.namespace" $label }}

{{- $mistakes := list }}
{{- range $path, $form := $forms }}
  {{- $value := $v }}
  {{- range splitList "." $path }}{{ $value = get ($value | default dict) . }}{{ end }}
  {{- $items := list $value }}
  {{- if kindIs "slice" $value }}{{ $items = $value }}{{ else if kindIs "map" $value }}{{ $items = values $value }}{{ end }}
  {{- range $item := $items }}
    {{- $text := include "cloudmap-mcs.text" $item }}
    {{- if and (kindIs "float64" $item) (ge (float64 $item) 9007199254740992.0) }}
      {{- $mistakes = append $mistakes (printf "%s has too many digits for a number: put it in quotes, or use --set-string" $path) }}
    {{- else if and (or $text (kindIs "slice" $value) (kindIs "map" $value)) (not (regexMatch (first $form) $text)) }}
      {{- $mistakes = append $mistakes (printf "%s has %q: write %s" $path $text (last $form)) }}
    {{- else if has $form (list $timeout $duration) }}
      {{- $seconds := 0.0 }}
      {{- range regexFindAll `[0-9]+ ?(ms|[smhd])` $text -1 }}
        {{- $unit := get (dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400) (regexFind `[a-z]+` .) }}
        {{- $seconds = mulf (regexFind `[0-9]+` .) $unit | addf $seconds }}
      {{- end }}
      {{- if gt $seconds 31536000.0 }}
        {{- $mistakes = append $mistakes (printf "%s has %q: write at most a year" $path $text) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $path, $choices := include "cloudmap-mcs.choices" . | fromYaml }}
  {{- $value := $v }}
  {{- range splitList "." $path }}{{ $value = get $value . }}{{ end }}
  {{- if and $value (not (has $value $choices)) }}
    {{- $mistakes = append $mistakes (printf "%s has %q: write one of %s" $path $value (join ", " $choices)) }}
  {{- end }}
{{- end }}
{{- if gt (len $v.prefer) 16 }}
  {{- $mistakes = append $mistakes "prefer is too long: list at most 16 clusters" }}
{{- end }}
{{- $marks := `^(cloudmap-mcs\.internal/.*|app\.kubernetes\.io/managed-by|multicluster\.(kubernetes\.io/(service-name|source-cluster)|k8s\.aws/derived-service))$` }}
{{- range $path := list "derivedServiceLabels" "derivedServiceAnnotations" }}
  {{- range $key, $_ := get $v $path | default dict }}
    {{- if or (regexMatch $marks $key) (not (regexMatch (printf "^%s$" $qualified) (hasSuffix "Labels" $path | ternary $key (lower $key)))) }}
      {{- $mistakes = append $mistakes (printf "%s has the key %q: write one such as example.com/team, and none that marks the controller's own objects" $path $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $key, $_ := $v.cloudMap.tags }}
  {{- if or (hasPrefix "aws:" $key) (not (regexMatch `^[^,=]{1,128}$` $key)) }}
    {{- $mistakes = append $mistakes (printf "cloudMap.tags has the key %q: write up to 128 characters, without a comma, an equals sign or the prefix aws:" $key) }}
  {{- end }}
{{- end }}
{{- $byte := `(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])` }}
{{- $ipv4 := printf `(%s\.){3}%s(/(3[0-2]|[12]?[0-9]))?` $byte $byte }}
{{- $ipv6 := `((H:){7}H|(H(:H){0,6})?::(H(:H){0,6})?)(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?` | replace "H" `[0-9a-fA-F]{1,4}` }}
{{- range $id, $ranges := include "cloudmap-mcs.peers" . | fromJson }}
  {{- if not (regexMatch (first $label) $id) }}
    {{- $mistakes = append $mistakes (printf "peers has the cluster id %q: write %s" $id (last $label)) }}
  {{- end }}
  {{- range $ranges }}
    {{- if not (regexMatch (printf "^(%s|%s)$" $ipv4 $ipv6) .) }}
      {{- $mistakes = append $mistakes (printf "peers.%s has %q: write a range of addresses, such as 10.1.0.0/16" $id .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (gt (int $v.replicas) 1) (not $v.leaderElection.enabled) }}
  {{- $mistakes = append $mistakes "leaderElection.enabled=false would let every replica write: set replicas=1" }}
{{- end }}
{{- if and $v.aws.irsaRoleArn $v.aws.podIdentity }}
  {{- $mistakes = append $mistakes "aws.irsaRoleArn and aws.podIdentity are two sources of credentials: set one" }}
{{- end }}
{{- if and $v.aws.irsaRoleArn (not $v.serviceAccount.create) }}
  {{- $mistakes = append $mistakes "aws.irsaRoleArn needs serviceAccount.create=true: annotate your own service account instead" }}
{{- end }}
{{- if and $v.cloudMap.externalId (not $v.cloudMap.roleArn) }}
  {{- $mistakes = append $mistakes "cloudMap.externalId needs cloudMap.roleArn" }}
{{- end }}
{{- if and (eq (toString $v.cloudMap.format) "packed") (eq (toString $v.changeFeed) "false") (ne (toString $v.mode) "import") }}
  {{- $mistakes = append $mistakes "cloudMap.format=packed needs the change feed: set changeFeed=true, or cloudMap.format=instances" }}
{{- end }}
{{- if eq (int $v.metrics.port) (int $v.probes.port) }}
  {{- $mistakes = append $mistakes "metrics.port and probes.port must differ" }}
{{- end }}

{{- with $mistakes }}
  {{- fail (printf "values need mending:\n- %s" (join "\n- " .)) }}
{{- end }}
{{- end }}
