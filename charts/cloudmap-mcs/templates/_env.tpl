{{/* Flags go in as variables, so that `kubectl exec ... cloudmap-mcs status` has the same settings. */}}
{{- define "cloudmap-mcs.env" -}}
{{- $v := .Values }}
{{- $peers := list }}
{{- range $id, $ranges := include "cloudmap-mcs.peers" . | fromJson }}
  {{- $peers = append $peers (printf "%s=%s" $id (join "," $ranges) | trimSuffix "=") }}
{{- end }}
{{- $variables := dict
  "AWS_REGION" $v.aws.region
  "CLOUDMAP_MCS_CLUSTER_ID" $v.clusterId
  "CLOUDMAP_MCS_CLUSTERSET_ID" $v.clustersetId
  "CLOUDMAP_MCS_CLOUD_MAP_REGION" $v.cloudMap.region
  "CLOUDMAP_MCS_CLOUD_MAP_NAMESPACE" $v.cloudMap.namespace
  "CLOUDMAP_MCS_CLOUD_MAP_FORMAT" $v.cloudMap.format
  "CLOUDMAP_MCS_PREFER_NAMESPACE" $v.cloudMap.preferNamespaces
  "CLOUDMAP_MCS_CREATE_NAMESPACES" $v.cloudMap.createNamespaces
  "CLOUDMAP_MCS_CLOUD_MAP_TAG" $v.cloudMap.tags
  "CLOUDMAP_MCS_CLOUD_MAP_ROLE_ARN" $v.cloudMap.roleArn
  "CLOUDMAP_MCS_CLOUD_MAP_EXTERNAL_ID" $v.cloudMap.externalId
  "CLOUDMAP_MCS_CLOUD_MAP_ENDPOINT" $v.cloudMap.endpoint
  "CLOUDMAP_MCS_CLOUD_MAP_DISCOVERY_ENDPOINT" $v.cloudMap.discoveryEndpoint
  "CLOUDMAP_MCS_CLOUD_MAP_TIMEOUT" $v.cloudMap.timeout
  "CLOUDMAP_MCS_CLOUD_MAP_QPS" $v.cloudMap.qps
  "CLOUDMAP_MCS_CLOUD_MAP_RATE" $v.cloudMap.rates
  "CLOUDMAP_MCS_NAMESPACE_QUOTA" $v.cloudMap.namespaceQuota
  "CLOUDMAP_MCS_INSTANCE_QUOTA" $v.cloudMap.instanceQuota
  "CLOUDMAP_MCS_EMPTY_SERVICE_TTL" $v.cloudMap.emptyServiceTtl
  "CLOUDMAP_MCS_MODE" $v.mode
  "CLOUDMAP_MCS_NAMESPACE_SELECTOR" $v.namespaceSelector
  "CLOUDMAP_MCS_EXCLUDE_NAMESPACES" $v.excludeNamespaces
  "CLOUDMAP_MCS_IGNORE_SLICE_MANAGERS" $v.ignoreSliceManagers
  "CLOUDMAP_MCS_IMPORT_METADATA_ALLOW" $v.importMetadata.allow
  "CLOUDMAP_MCS_IMPORT_METADATA_DENY" $v.importMetadata.deny
  "CLOUDMAP_MCS_ZONE_ID" $v.zoneIds
  "CLOUDMAP_MCS_CHANGE_FEED" (eq (toString $v.changeFeed) "false" | ternary "off" "on")
  "CLOUDMAP_MCS_POLL_INTERVAL" $v.pollInterval
  "CLOUDMAP_MCS_CLUSTER_TTL" $v.clusterTtl
  "CLOUDMAP_MCS_CHECK_REACHABILITY" (include "cloudmap-mcs.checksReachability" . | eq "true")
  "CLOUDMAP_MCS_PEER" (join ";" $peers)
  "CLOUDMAP_MCS_FAILOVER_MIN_SHARE" $v.failoverMinShare
  "CLOUDMAP_MCS_REPLACE_SILENT_CLUSTER" $v.replaceSilentCluster
  "CLOUDMAP_MCS_DRAINED" $v.drained
  "CLOUDMAP_MCS_WEIGHT" $v.weight
  "CLOUDMAP_MCS_PREFER" $v.prefer
  "CLOUDMAP_MCS_WRITE_SELECTORS" (include "cloudmap-mcs.policyApi" . | empty | not)
  "CLOUDMAP_MCS_TAKEOVER_GRACE_PERIOD" $v.takeoverGracePeriod
  "CLOUDMAP_MCS_LEADER_ELECT" $v.leaderElection.enabled
  "CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE" $v.leaderElection.namespace
  "CLOUDMAP_MCS_EXTERNAL_NAMESPACES" $v.externalNamespaces
  "CLOUDMAP_MCS_AUTO_EXPORT_SELECTOR" $v.autoExportSelector
  "CLOUDMAP_MCS_DERIVED_SERVICE_LABEL" $v.derivedServiceLabels
  "CLOUDMAP_MCS_DERIVED_SERVICE_INHERIT" $v.derivedServiceInherit
  "CLOUDMAP_MCS_KUBE_API_QPS" $v.kubeApi.qps
  "CLOUDMAP_MCS_KUBE_API_BURST" $v.kubeApi.burst
  "CLOUDMAP_MCS_KUBE_API_TIMEOUT" $v.kubeApi.timeout
  "CLOUDMAP_MCS_KUBE_API_LIST_TIMEOUT" $v.kubeApi.listTimeout
  "CLOUDMAP_MCS_KUBE_API_PAGE_SIZE" $v.kubeApi.pageSize
  "CLOUDMAP_MCS_KUBECONFIG" $v.kubeApi.kubeconfig
  "CLOUDMAP_MCS_LOG_LEVEL" $v.log.level
  "CLOUDMAP_MCS_LOG_FORMAT" $v.log.format
  "CLOUDMAP_MCS_METRICS_BIND_ADDRESS" (printf ":%d" (int $v.metrics.port))
  "CLOUDMAP_MCS_HEALTH_PROBE_BIND_ADDRESS" (printf ":%d" (int $v.probes.port)) }}
{{- /* If the pod's own credentials are missing, fail instead of borrowing the node's. */}}
{{- if or $v.aws.irsaRoleArn $v.aws.podIdentity }}
  {{- $_ := set $variables "AWS_EC2_METADATA_DISABLED" true }}
{{- end }}
{{- /* Server-side apply rejects a name that comes twice. */}}
{{- range $v.extraEnv }}
  {{- $_ := unset $variables .name }}
{{- end }}
{{- $env := list }}
{{- range $name, $value := $variables }}
  {{- /* The kubelet expands $(NAME), and reads $$ as $. */}}
  {{- with include "cloudmap-mcs.text" $value | replace "$" "$$" }}
    {{- $env = append $env (dict "name" $name "value" .) }}
  {{- end }}
{{- end }}
{{- concat $env ($v.extraEnv | default list) | toYaml }}
{{- end }}

{{/* An origin or an annotation may hold a comma, so each is an argument of its own. */}}
{{- define "cloudmap-mcs.args" -}}
{{- $args := list }}
{{- range .Values.confirmMoveFrom }}
  {{- $args = append $args (printf "--confirm-move-from=%s" (include "cloudmap-mcs.text" .) | replace "$" "$$") }}
{{- end }}
{{- range $key, $value := .Values.derivedServiceAnnotations }}
  {{- $args = append $args (printf "--derived-service-annotation=%s=%s" $key (include "cloudmap-mcs.text" $value) | replace "$" "$$") }}
{{- end }}
{{- with concat $args (.Values.extraArgs | default list) }}{{ toYaml . }}{{ end }}
{{- end }}
