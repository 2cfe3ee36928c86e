# A plain Prometheus rule file. docs/runbook.md has an entry for each alert.
# Aggregations drop only the replica's labels, so one Prometheus can watch several clusters.
# What loses or misroutes requests is critical, within about 3 minutes.
groups:
  - name: cloudmap-mcs
    rules:
      # Each cause has an alert of its own. These keep the alerts of its effects quiet.
      - record: cloudmap_mcs:cloud_map_unavailable
        expr: |
          max without (operation) (
            sum without (instance, pod, outcome) (rate(cloudmap_mcs_cloud_map_requests_total{outcome=~"unavailable|timeout"}[2m]))
              / sum without (instance, pod, outcome) (rate(cloudmap_mcs_cloud_map_requests_total[2m])) > 0.5)

      - record: cloudmap_mcs:access_denied
        expr: sum without (instance, pod, operation, outcome) (rate(cloudmap_mcs_cloud_map_requests_total{outcome="denied"}[2m])) > 0

      - record: cloudmap_mcs:cut_off
        expr: cloudmap_mcs:cloud_map_unavailable or cloudmap_mcs:access_denied

      - record: cloudmap_mcs:known_cause
        expr: |
          cloudmap_mcs:cut_off
            or max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="Frozen"}) > 0
            or max without (instance, pod) (cloudmap_mcs_duplicate_cluster_id) == 1
            or max without (instance, pod) (cloudmap_mcs_beacon_failing) == 1
            or max without (instance, pod, kind) (cloudmap_mcs_kubernetes_cache_stale{kind!="ExportedSelectors"} and ignoring (kind) cloudmap_mcs_leader == 1) == 1

      # For the slow alerts, whose wait a passing cause must not restart.
      - record: cloudmap_mcs:lasting_cause
        expr: cloudmap_mcs:known_cause and cloudmap_mcs:known_cause offset 3m

      - alert: CloudMapMcsAbsent
        expr: absent(cloudmap_mcs_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No cloudmap-mcs controller is being scraped.

      - alert: CloudMapMcsNoLeader
        expr: |
          sum without (instance, pod, node, pod_template_hash) (cloudmap_mcs_leader) == 0
            unless max without (instance, pod, node, pod_template_hash, kind) (cloudmap_mcs_kubernetes_cache_stale{kind!="ExportedSelectors"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so exports and imports are not updated.

      - alert: CloudMapMcsSeveralLeaders
        expr: sum without (instance, pod, node, pod_template_hash) (cloudmap_mcs_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas lead at once."

      - alert: CloudMapMcsNotSynced
        expr: |
          cloudmap_mcs_first_sync_seconds == 0 and cloudmap_mcs_leader == 1
            unless ignoring (instance, pod) cloudmap_mcs:lasting_cause
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The leader has not yet read and reconciled every service.

      - alert: CloudMapMcsKubernetesFailing
        expr: |
          sum without (instance, pod, verb, code) (rate(cloudmap_mcs_kubernetes_requests_total{code=~"error|401|403|429|5.."}[5m]))
            / sum without (instance, pod, verb, code) (rate(cloudmap_mcs_kubernetes_requests_total[5m])) > 0.1
            unless max without (instance, pod, kind) (cloudmap_mcs_kubernetes_cache_stale{kind!="ExportedSelectors"}) == 1
            unless max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="Failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to the API server fail."

      - alert: CloudMapMcsCacheStale
        expr: max without (instance, pod, kind) (cloudmap_mcs_kubernetes_cache_stale{kind!="ExportedSelectors"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller does not see changes in its cluster.

      - alert: CloudMapMcsWatchesInterrupted
        expr: sum without (instance, pod) (increase(cloudmap_mcs_kubernetes_relists_total{reason=~"silent|restored"}[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A watch may have missed changes ({{ $labels.reason }}), so its objects were listed again."

      - alert: CloudMapMcsReconcilesFailing
        expr: |
          sum without (instance, pod) (rate(cloudmap_mcs_reconcile_errors_total[10m])) > 0
            unless ignoring (controller) cloudmap_mcs:lasting_cause
            unless ignoring (controller) max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="Failed"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Reconciles on the {{ $labels.controller }} side keep failing."

      - alert: CloudMapMcsCloudMapUnavailable
        expr: cloudmap_mcs:cloud_map_unavailable
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Up to {{ $value | humanizePercentage }} of an operation's calls to Cloud Map fail or time out."

      - alert: CloudMapMcsAccessDenied
        expr: cloudmap_mcs:access_denied
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: AWS refuses calls to Cloud Map.

      - alert: CloudMapMcsThrottled
        expr: |
          sum without (instance, pod, outcome) (rate(cloudmap_mcs_cloud_map_requests_total{outcome="throttled"}[5m]))
            / sum without (instance, pod, outcome) (rate(cloudmap_mcs_cloud_map_requests_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cloud Map throttles {{ $value | humanizePercentage }} of {{ $labels.operation }} calls."

      - alert: CloudMapMcsWritesStuck
        expr: |
          cloudmap_mcs_pending_writes > 0 and rate(cloudmap_mcs_export_confirmation_seconds_count[2m]) == 0
            unless ignoring (instance, pod) cloudmap_mcs:known_cause
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} writes that other clusters wait for are pending, and no change gets through."

      - alert: CloudMapMcsMirrorBehind
        expr: |
          max without (instance, pod) (cloudmap_mcs_mirror_pending_writes) > 0
            unless cloudmap_mcs:lasting_cause
            unless max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceExport", reason="NotRegistered"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The mirror has been behind for an hour, and {{ $value }} writes of instances are pending."

      - alert: CloudMapMcsExportsSlow
        expr: |
          histogram_quantile(0.9, sum without (instance, pod) (rate(cloudmap_mcs_export_confirmation_seconds_bucket[5m]))) > 10
            unless cloudmap_mcs:lasting_cause
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One change in ten takes {{ $value | humanizeDuration }} or more to show in Cloud Map."

      - alert: CloudMapMcsDuplicateClusterId
        expr: max without (instance, pod) (cloudmap_mcs_duplicate_cluster_id) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Another cluster has this cluster's id, so this one exports nothing.

      - alert: CloudMapMcsReplacingCluster
        expr: max without (instance, pod) (cloudmap_mcs_replacing_cluster) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This cluster exports in place of a stale one with its id, which has not been pruned.

      - alert: CloudMapMcsBeaconFailing
        expr: |
          max without (instance, pod) (cloudmap_mcs_beacon_failing) == 1
            unless cloudmap_mcs:cut_off
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: This cluster cannot write its beacon, so the others may take it for stale.

      - alert: CloudMapMcsPeerStale
        expr: |
          max without (instance, pod) (cloudmap_mcs_peer_stale) == 1
            unless max without (instance, pod) (cloudmap_mcs_peer_unreachable) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.peer }} is stale, and traffic has left it unless its pods accept connections or no others can serve."

      - alert: CloudMapMcsPeerUnreachable
        expr: max without (instance, pod) (cloudmap_mcs_peer_unreachable) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pods of cluster {{ $labels.peer }} have stopped answering, and traffic has left them wherever others can serve. To overrule a false alarm at once: kubectl annotate --overwrite namespace kube-system cloudmap-mcs.internal/assume-reachable={{ $labels.peer }}"

      - alert: CloudMapMcsPeerNeverReached
        expr: max without (instance, pod) (cloudmap_mcs_peer_never_reached) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No pod of cluster {{ $labels.peer }} has ever answered this controller, so traffic to it likely fails."

      - alert: CloudMapMcsPeerMissing
        expr: |
          max without (instance, pod) (cloudmap_mcs_peer_missing) == 1
            unless ignoring (peer) cloudmap_mcs:lasting_cause
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.peer }} is listed in peers, but has neither a beacon nor instances."

      - alert: CloudMapMcsPeerUnlisted
        expr: max without (instance, pod) (cloudmap_mcs_peer_unlisted) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Cluster {{ $labels.peer }} is not listed in peers, so nothing is imported from it."

      - alert: CloudMapMcsPeerBlind
        expr: |
          max without (instance, pod) (cloudmap_mcs_peer_blind) == 1
            unless max without (instance, pod) (cloudmap_mcs_peer_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.peer }} cannot see its API server, so its endpoints may be out of date."

      - alert: CloudMapMcsPeerPagesBehind
        expr: |
          max without (instance, pod) (cloudmap_mcs_peer_pages_behind_seconds) > 60
            unless ignoring (peer) cloudmap_mcs:cut_off
            unless max without (instance, pod) (cloudmap_mcs_peer_stale) == 1
            unless max without (instance, pod) (cloudmap_mcs_peer_pages_unreadable) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Cloud Map does not show the pages that cluster {{ $labels.peer }} announces, so its endpoints may be out of date."

      - alert: CloudMapMcsPeerPagesUnreadable
        expr: max without (instance, pod) (cloudmap_mcs_peer_pages_unreadable) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Pages of cluster {{ $labels.peer }} cannot be read, so the services in them are not updated."

      - alert: CloudMapMcsPolling
        expr: |
          max without (instance, pod) (cloudmap_mcs_polling{reason="feed_unavailable"}) == 1
            unless ignoring (reason) cloudmap_mcs:lasting_cause
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The change feed cannot be used, so every service is polled.

      - alert: CloudMapMcsPeerWithoutPages
        expr: max without (instance, pod) (cloudmap_mcs_polling{reason="peer_without_pages"}) == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: Another cluster has a beacon but no complete pages, so its instances are polled.

      - alert: CloudMapMcsLeftDrained
        expr: max without (instance, pod) (cloudmap_mcs_drained) == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: This cluster has been drained for 12 hours.

      - alert: CloudMapMcsTrafficOverridden
        expr: max without (instance, pod) (cloudmap_mcs_overridden_imports) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} imports still send traffic to cluster {{ $labels.source_cluster }}, against the request: {{ $labels.request }}."

      - alert: CloudMapMcsImportsFrozen
        expr: max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="Frozen"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} imports are frozen, since the controller looks at another clusterset, region, account or layout than before."

      - alert: CloudMapMcsImportsFailing
        expr: max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="Failed"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The API server refuses or undoes the writes of {{ $value }} imports, so they do not follow their endpoints."

      - alert: CloudMapMcsAddressShared
        expr: max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceImport", reason="AddressShared"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} imports have an address that two clusters export, which can lead to only one of them."

      - alert: CloudMapMcsEndpointsRefused
        expr: |
          sum without (instance, pod, reason) (cloudmap_mcs_refused_endpoints{reason!="unlisted"}) > 0
            unless max without (instance, pod, peer) (label_replace(cloudmap_mcs_peer_stale, "source_cluster", "$1", "peer", "(.*)")) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} endpoints of cluster {{ $labels.source_cluster }} are withheld, since their addresses may lead to somebody else."

      - alert: CloudMapMcsExportsNotRegistered
        expr: |
          max without (instance, pod, kind, reason) (cloudmap_mcs_unhealthy_objects{kind="ServiceExport", reason="NotRegistered"}) > 0
            unless cloudmap_mcs:lasting_cause
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cloud Map lacks instances of {{ $value }} exports."

      - alert: CloudMapMcsNamespaceQuota
        expr: |
          max without (instance, pod) (cloudmap_mcs_cloud_map_namespaces
            / ignoring (quota) cloudmap_mcs_cloud_map_quota{quota="namespaces"}) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The account uses {{ $value | humanizePercentage }} of its Cloud Map namespaces."

      - alert: CloudMapMcsInstanceQuota
        expr: |
          max without (instance, pod) (cloudmap_mcs_cloud_map_instances
            / ignoring (quota, cloud_map_namespace) group_left cloudmap_mcs_cloud_map_quota{quota="instances_per_namespace"}) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The Cloud Map namespace {{ $labels.cloud_map_namespace }} uses {{ $value | humanizePercentage }} of its instances."

      - alert: CloudMapMcsRecordsSkipped
        # The second half catches a reason's first record, which starts its series above zero.
        expr: |
          sum without (instance, pod) (increase(cloudmap_mcs_skipped_records_total[1h]) > 0
            or (cloudmap_mcs_skipped_records_total unless cloudmap_mcs_skipped_records_total offset 1h)) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Cloud Map holds records that cannot be read ({{ $labels.reason }})."

      # These take the object's namespace as their own, so that they reach its team.
      - alert: CloudMapMcsExportUnhealthy
        expr: |
          max without (instance, pod) (cloudmap_mcs_unhealthy_object{kind="ServiceExport", reason!~"NotRegistered|ForeignService"})
            unless ignoring (kind, reason, object_namespace, object_name) cloudmap_mcs:lasting_cause
        for: 15m
        labels: {severity: warning, namespace: "{{ $labels.object_namespace }}"}
        annotations:
          summary: "The ServiceExport {{ $labels.object_namespace }}/{{ $labels.object_name }} is unhealthy: {{ $labels.reason }}."

      - alert: CloudMapMcsImportWithoutEndpoints
        expr: |
          max without (instance, pod) (cloudmap_mcs_unhealthy_object{kind="ServiceImport", reason="NoReadyEndpoints"})
            unless ignoring (kind, reason, object_namespace, object_name) cloudmap_mcs:known_cause
            unless ignoring (reason) max without (instance, pod, reason) (cloudmap_mcs_unhealthy_object{reason=~"Failed|EndpointsRefused"})
        for: 3m
        labels: {severity: critical, namespace: "{{ $labels.object_namespace }}"}
        annotations:
          summary: "No ready endpoint stands behind {{ $labels.object_namespace }}/{{ $labels.object_name }}, so its requests fail."

      - alert: CloudMapMcsImportNotUpdated
        expr: max without (instance, pod) (cloudmap_mcs_unhealthy_object{kind="ServiceImport", reason=~"Foreign|DeclarationDiffers|PerClusterServiceSkipped"})
        for: 10m
        labels: {severity: warning, namespace: "{{ $labels.object_namespace }}"}
        annotations:
          summary: "The ServiceImport {{ $labels.object_namespace }}/{{ $labels.object_name }} is not kept current: {{ $labels.reason }}."

      - alert: CloudMapMcsExternalEndpointsUnhealthy
        expr: |
          max without (instance, pod) (cloudmap_mcs_unhealthy_object{kind="Service"})
            unless ignoring (kind, reason, object_namespace, object_name) cloudmap_mcs:lasting_cause
        for: 10m
        labels: {severity: warning, namespace: "{{ $labels.object_namespace }}"}
        annotations:
          summary: "An annotation of the Service {{ $labels.object_namespace }}/{{ $labels.object_name }} does not work: {{ $labels.reason }}."
