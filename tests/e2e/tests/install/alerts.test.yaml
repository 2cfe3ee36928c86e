# Unit tests for `promtool test rules`. In each, the cluster "ill" must alert, but not too early, and "well" must not.
rule_files: [../../../../charts/cloudmap-mcs/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_build_info{cluster="ill", pod="1"}', values: 1+0x20 stale}
    alert_rule_test:
      - {alertname: CloudMapMcsAbsent, eval_time: 23m}
      - alertname: CloudMapMcsAbsent
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No cloudmap-mcs controller is being scraped."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="1"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="1", node="x"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="2", node="y"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsNoLeader, eval_time: 1m}
      - alertname: CloudMapMcsNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "No replica leads, so exports and imports are not updated."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="2"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="1", node="x"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="2", node="y"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsSeveralLeaders, eval_time: 1m}
      - alertname: CloudMapMcsSeveralLeaders
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "2 replicas lead at once."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_first_sync_seconds{cluster="ill", pod="1"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_first_sync_seconds{cluster="well", pod="1"}', values: 12+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="well", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_first_sync_seconds{cluster="well", pod="2"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsNotSynced, eval_time: 29m}
      - alertname: CloudMapMcsNotSynced
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, pod: "1"}
            exp_annotations: {summary: "The leader has not yet read and reconciled every service."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_kubernetes_requests_total{cluster="ill", verb="patch", code="403"}', values: 0+10x60}
      - {series: 'cloudmap_mcs_kubernetes_requests_total{cluster="ill", verb="update", code="200"}', values: 0+30x60}
      - {series: 'cloudmap_mcs_kubernetes_requests_total{cluster="well", verb="patch", code="409"}', values: 0+30x60}
      - {series: 'cloudmap_mcs_kubernetes_requests_total{cluster="well", verb="patch", code="500"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: CloudMapMcsKubernetesFailing, eval_time: 14m}
      - alertname: CloudMapMcsKubernetesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "25% of requests to the API server fail."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_kubernetes_cache_stale{cluster="ill", pod="1", kind="Service"}', values: 1+0x20}
      - {series: 'cloudmap_mcs_kubernetes_cache_stale{cluster="ill", pod="1", kind="EndpointSlice"}', values: 1+0x20}
      - {series: 'cloudmap_mcs_kubernetes_cache_stale{cluster="well", pod="1", kind="Service"}', values: 1 0+0x20}
    alert_rule_test:
      - {alertname: CloudMapMcsCacheStale, eval_time: 1m}
      - alertname: CloudMapMcsCacheStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "The controller does not see changes in its cluster."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_kubernetes_relists_total{cluster="ill", reason="silent"}', values: 0+0x10 1+0x20}
      - {series: 'cloudmap_mcs_kubernetes_relists_total{cluster="well", reason="unreachable"}', values: 0+0x10 5+0x20}
    alert_rule_test:
      - {alertname: CloudMapMcsWatchesInterrupted, eval_time: 9m}
      - alertname: CloudMapMcsWatchesInterrupted
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, reason: silent}
            exp_annotations: {summary: "A watch may have missed changes (silent), so its objects were listed again."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_reconcile_errors_total{cluster="ill", controller="import"}', values: 0+1x60}
      - {series: 'cloudmap_mcs_reconcile_errors_total{cluster="well", controller="import"}', values: 0+1x5 5+0x55}
    alert_rule_test:
      - {alertname: CloudMapMcsReconcilesFailing, eval_time: 29m}
      - alertname: CloudMapMcsReconcilesFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, controller: import}
            exp_annotations: {summary: "Reconciles on the import side keep failing."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="DiscoverInstances", outcome="timeout"}', values: 0+20x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="DiscoverInstances", outcome="unavailable"}', values: 0+10x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="DiscoverInstances", outcome="success"}', values: 0+10x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="DiscoverInstances", outcome="timeout"}', values: 0+10x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="DiscoverInstances", outcome="success"}', values: 0+50x60}
    alert_rule_test:
      - {alertname: CloudMapMcsCloudMapUnavailable, eval_time: 2m}
      - alertname: CloudMapMcsCloudMapUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "Up to 75% of an operation's calls to Cloud Map fail or time out."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="RegisterInstance", outcome="denied"}', values: 0+1x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="RegisterInstance", outcome="denied"}', values: 0 1+0x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="RegisterInstance", outcome="success"}', values: 0+50x60}
    alert_rule_test:
      - {alertname: CloudMapMcsAccessDenied, eval_time: 2m}
      - alertname: CloudMapMcsAccessDenied
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "AWS refuses calls to Cloud Map."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="RegisterInstance", outcome="throttled"}', values: 0+20x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", operation="RegisterInstance", outcome="success"}', values: 0+80x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="RegisterInstance", outcome="throttled"}', values: 0+5x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="well", operation="RegisterInstance", outcome="success"}', values: 0+95x60}
    alert_rule_test:
      - {alertname: CloudMapMcsThrottled, eval_time: 14m}
      - alertname: CloudMapMcsThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, operation: RegisterInstance}
            exp_annotations: {summary: "Cloud Map throttles 20% of RegisterInstance calls."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_pending_writes{cluster="ill"}', values: 7+0x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_count{cluster="ill"}', values: 5+0x60}
      - {series: 'cloudmap_mcs_pending_writes{cluster="well", pod="1"}', values: 7+0x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_count{cluster="well", pod="1"}', values: 5+1x60}
      - {series: 'cloudmap_mcs_pending_writes{cluster="well", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_count{cluster="well", pod="2"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsWritesStuck, eval_time: 2m}
      - alertname: CloudMapMcsWritesStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "7 writes that other clusters wait for are pending, and no change gets through."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_mirror_pending_writes{cluster="ill", pod="1"}', values: 7+0x70}
      - {series: 'cloudmap_mcs_mirror_pending_writes{cluster="ill", pod="2"}', values: 0+0x70}
      - {series: 'cloudmap_mcs_mirror_pending_writes{cluster="well", pod="1"}', values: 900-30x30 5+0x40}
    alert_rule_test:
      - {alertname: CloudMapMcsMirrorBehind, eval_time: 59m}
      - {alertname: CloudMapMcsWritesStuck, eval_time: 61m}
      - alertname: CloudMapMcsMirrorBehind
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "The mirror has been behind for an hour, and 7 writes of instances are pending."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="ill", le="20"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="ill", le="40"}', values: 0+60x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="ill", le="+Inf"}', values: 0+60x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="well", le="10"}', values: 0+57x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="well", le="40"}', values: 0+60x60}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_bucket{cluster="well", le="+Inf"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: CloudMapMcsExportsSlow, eval_time: 14m}
      - alertname: CloudMapMcsExportsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "One change in ten takes 38s or more to show in Cloud Map."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_duplicate_cluster_id{cluster="ill", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_duplicate_cluster_id{cluster="ill", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_duplicate_cluster_id{cluster="well", pod="1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsDuplicateClusterId, eval_time: 1m}
      - alertname: CloudMapMcsDuplicateClusterId
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "Another cluster has this cluster's id, so this one exports nothing."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_replacing_cluster{cluster="ill", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_replacing_cluster{cluster="ill", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_replacing_cluster{cluster="well", pod="1"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsReplacingCluster, eval_time: 4m}
      - alertname: CloudMapMcsReplacingCluster
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "This cluster exports in place of a stale one with its id, which has not been pruned."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_beacon_failing{cluster="ill", pod="1"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_beacon_failing{cluster="ill", pod="2"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_beacon_failing{cluster="well", pod="1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsBeaconFailing, eval_time: 1m}
      - alertname: CloudMapMcsBeaconFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "This cluster cannot write its beacon, so the others may take it for stale."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_stale{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_stale{cluster="ill", peer="c"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_peer_stale{cluster="well", peer="b"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerStale, eval_time: 0m}
      - alertname: CloudMapMcsPeerStale
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, peer: b}
            exp_annotations: {summary: "Cluster b is stale, and traffic has left it unless its pods accept connections or no others can serve."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_unreachable{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_unreachable{cluster="ill", peer="c"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_peer_unreachable{cluster="well", peer="b"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerUnreachable, eval_time: 0m}
      - alertname: CloudMapMcsPeerUnreachable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, peer: b}
            exp_annotations: {summary: "Pods of cluster b have stopped answering, and traffic has left them wherever others can serve. To overrule a false alarm at once: kubectl annotate --overwrite namespace kube-system cloudmap-mcs.internal/assume-reachable=b"}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_never_reached{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_never_reached{cluster="ill", peer="c"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_peer_never_reached{cluster="well", peer="b"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerNeverReached, eval_time: 1m}
      - alertname: CloudMapMcsPeerNeverReached
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, peer: b}
            exp_annotations: {summary: "No pod of cluster b has ever answered this controller, so traffic to it likely fails."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_missing{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_missing{cluster="ill", peer="c"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_peer_missing{cluster="well", peer="b"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerMissing, eval_time: 14m}
      - alertname: CloudMapMcsPeerMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, peer: b}
            exp_annotations: {summary: "Cluster b is listed in peers, but has neither a beacon nor instances."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_unlisted{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_unlisted{cluster="ill", peer="c"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_peer_unlisted{cluster="well", peer="b"}', values: 1 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerUnlisted, eval_time: 14m}
      - alertname: CloudMapMcsPeerUnlisted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, cluster: ill, peer: b}
            exp_annotations: {summary: "Cluster b is not listed in peers, so nothing is imported from it."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_blind{cluster="ill", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_peer_blind{cluster="well", peer="b"}', values: 1 1 0+0x58}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerBlind, eval_time: 4m}
      - alertname: CloudMapMcsPeerBlind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, peer: b}
            exp_annotations: {summary: "Cluster b cannot see its API server, so its endpoints may be out of date."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_pages_behind_seconds{cluster="ill", peer="b"}', values: 0+60x60}
      - {series: 'cloudmap_mcs_peer_pages_behind_seconds{cluster="well", peer="b"}', values: 35+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerPagesBehind, eval_time: 3m}
      - alertname: CloudMapMcsPeerPagesBehind
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, peer: b}
            exp_annotations: {summary: "Cloud Map does not show the pages that cluster b announces, so its endpoints may be out of date."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_pages_unreadable{cluster="ill", peer="b"}', values: 2+0x60}
      - {series: 'cloudmap_mcs_peer_pages_unreadable{cluster="well", peer="b"}', values: 1 1 1 0+0x57}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerPagesUnreadable, eval_time: 2m}
      - alertname: CloudMapMcsPeerPagesUnreadable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, peer: b}
            exp_annotations: {summary: "Pages of cluster b cannot be read, so the services in them are not updated."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_polling{cluster="ill", reason="feed_unavailable"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="feed_unavailable"}', values: 0+0x60}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="feed_off"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="peer_without_pages"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="peer_without_beacon"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsPolling, eval_time: 14m}
      - alertname: CloudMapMcsPolling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, reason: feed_unavailable}
            exp_annotations: {summary: "The change feed cannot be used, so every service is polled."}

  - interval: 4m
    input_series:
      - {series: 'cloudmap_mcs_polling{cluster="ill", reason="peer_without_pages"}', values: 1+0x200}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="peer_without_pages"}', values: 1+0x100 0+0x100}
      - {series: 'cloudmap_mcs_polling{cluster="well", reason="peer_without_beacon"}', values: 1+0x200}
    alert_rule_test:
      - {alertname: CloudMapMcsPeerWithoutPages, eval_time: 11h}
      - alertname: CloudMapMcsPeerWithoutPages
        eval_time: 12h5m
        exp_alerts:
          - exp_labels: {severity: info, cluster: ill, reason: peer_without_pages}
            exp_annotations: {summary: "Another cluster has a beacon but no complete pages, so its instances are polled."}

  - interval: 4m
    input_series:
      - {series: 'cloudmap_mcs_drained{cluster="ill"}', values: 1+0x200}
      - {series: 'cloudmap_mcs_drained{cluster="well"}', values: 1+0x100 0+0x100}
    alert_rule_test:
      - {alertname: CloudMapMcsLeftDrained, eval_time: 11h}
      - alertname: CloudMapMcsLeftDrained
        eval_time: 12h5m
        exp_alerts:
          - exp_labels: {severity: info, cluster: ill}
            exp_annotations: {summary: "This cluster has been drained for 12 hours."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_overridden_imports{cluster="ill", source_cluster="b", request="drained"}', values: 3+0x60}
      - {series: 'cloudmap_mcs_overridden_imports{cluster="well", source_cluster="b", request="drained"}', values: 1+0x2 stale}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="ill", kind="ServiceImport", reason="TrafficOverridden", object_namespace="shop", object_name="web"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsTrafficOverridden, eval_time: 4m}
      - {alertname: CloudMapMcsImportNotUpdated, eval_time: 30m}
      - alertname: CloudMapMcsTrafficOverridden
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, source_cluster: b, request: drained}
            exp_annotations: {summary: "3 imports still send traffic to cluster b, against the request: drained."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_cloud_map_namespaces{cluster="ill"}', values: 45+0x60}
      - {series: 'cloudmap_mcs_cloud_map_quota{cluster="ill", quota="namespaces"}', values: 50+0x60}
      - {series: 'cloudmap_mcs_cloud_map_namespaces{cluster="well"}', values: 40+0x60}
      - {series: 'cloudmap_mcs_cloud_map_quota{cluster="well", quota="namespaces"}', values: 50+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsNamespaceQuota, eval_time: 14m}
      - alertname: CloudMapMcsNamespaceQuota
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "The account uses 90% of its Cloud Map namespaces."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_cloud_map_instances{cluster="ill", cloud_map_namespace="shop"}', values: 1900+0x60}
      - {series: 'cloudmap_mcs_cloud_map_quota{cluster="ill", quota="instances_per_namespace"}', values: 2000+0x60}
      - {series: 'cloudmap_mcs_cloud_map_instances{cluster="well", cloud_map_namespace="shop"}', values: 1500+0x60}
      - {series: 'cloudmap_mcs_cloud_map_quota{cluster="well", quota="instances_per_namespace"}', values: 2000+0x60}
      - {series: 'cloudmap_mcs_cloud_map_instances{cluster="ill", cloud_map_namespace="pay"}', values: 10+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsInstanceQuota, eval_time: 14m}
      - alertname: CloudMapMcsInstanceQuota
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, cloud_map_namespace: shop}
            exp_annotations: {summary: "The Cloud Map namespace shop uses 95% of its instances."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_skipped_records_total{cluster="ill", reason="port"}', values: 1+0x80 2+0x20}
      - {series: 'cloudmap_mcs_skipped_records_total{cluster="ill", reason="address"}', values: _x80 1+0x20}
      - {series: 'cloudmap_mcs_skipped_records_total{cluster="well", reason="port"}', values: 3+0x100}
    alert_rule_test:
      - {alertname: CloudMapMcsRecordsSkipped, eval_time: 83m}
      - alertname: CloudMapMcsRecordsSkipped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: info, cluster: ill, reason: port}
            exp_annotations: {summary: "Cloud Map holds records that cannot be read (port)."}
          - exp_labels: {severity: info, cluster: ill, reason: address}
            exp_annotations: {summary: "Cloud Map holds records that cannot be read (address)."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="ill", namespace="mcs", kind="ServiceExport", reason="Conflict", object_namespace="shop", object_name="web"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", namespace="mcs", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x5 stale}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", namespace="mcs", kind="ServiceImport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsExportUnhealthy, eval_time: 14m}
      - alertname: CloudMapMcsExportUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, namespace: shop, kind: ServiceExport, reason: Conflict, object_namespace: shop, object_name: web}
            exp_annotations: {summary: "The ServiceExport shop/web is unhealthy: Conflict."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="ill", namespace="mcs", kind="ServiceImport", reason="Foreign", object_namespace="shop", object_name="web"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", namespace="mcs", kind="ServiceImport", reason="NoReadyEndpoints", object_namespace="shop", object_name="web"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", namespace="mcs", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsImportNotUpdated, eval_time: 9m}
      - alertname: CloudMapMcsImportNotUpdated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, namespace: shop, kind: ServiceImport, reason: Foreign, object_namespace: shop, object_name: web}
            exp_annotations: {summary: "The ServiceImport shop/web is not kept current: Foreign."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="ill", namespace="mcs", kind="Service", reason="NoInstances", object_namespace="shop", object_name="orders"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", namespace="mcs", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsExternalEndpointsUnhealthy, eval_time: 9m}
      - alertname: CloudMapMcsExternalEndpointsUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, namespace: shop, kind: Service, reason: NoInstances, object_namespace: shop, object_name: orders}
            exp_annotations: {summary: "An annotation of the Service shop/orders does not work: NoInstances."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="ill", pod="1", kind="ServiceImport", reason="Frozen"}', values: 41+0x60}
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="well", pod="1", kind="ServiceImport", reason="Frozen"}', values: 41 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsImportsFrozen, eval_time: 0m}
      - alertname: CloudMapMcsImportsFrozen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "41 imports are frozen, since the controller looks at another clusterset, region, account or layout than before."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="ill", pod="1", kind="ServiceImport", reason="Failed"}', values: 41+0x60}
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="well", pod="1", kind="ServiceImport", reason="Failed"}', values: 41 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsImportsFailing, eval_time: 2m}
      - alertname: CloudMapMcsImportsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "The API server refuses or undoes the writes of 41 imports, so they do not follow their endpoints."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="ill", pod="1", kind="ServiceImport", reason="AddressShared"}', values: 41+0x60}
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="well", pod="1", kind="ServiceImport", reason="AddressShared"}', values: 41 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsAddressShared, eval_time: 2m}
      - alertname: CloudMapMcsAddressShared
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "41 imports have an address that two clusters export, which can lead to only one of them."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_refused_endpoints{cluster="ill", pod="1", source_cluster="blue", reason="out_of_range"}', values: 41+0x60}
      - {series: 'cloudmap_mcs_refused_endpoints{cluster="ill", pod="1", source_cluster="old", reason="reused"}', values: 2+0x60}
      - {series: 'cloudmap_mcs_peer_stale{cluster="ill", pod="1", peer="old"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_refused_endpoints{cluster="well", pod="1", source_cluster="blue", reason="unlisted"}', values: 41+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsEndpointsRefused, eval_time: 2m}
      - alertname: CloudMapMcsEndpointsRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, source_cluster: blue}
            exp_annotations: {summary: "41 endpoints of cluster blue are withheld, since their addresses may lead to somebody else."}

  # A denial every ten minutes, and a cache that no service needs, silence nothing.
  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_peer_missing{cluster="ill", pod="1", peer="b"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="ill", pod="1", outcome="denied"}', values: 0+0x4 1+0x9 2+0x9}
      - {series: 'cloudmap_mcs_kubernetes_cache_stale{cluster="ill", pod="1", kind="ExportedSelectors"}', values: 1+0x60}
      - {series: 'cloudmap_mcs_leader{cluster="ill", pod="1"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: CloudMapMcsCacheStale, eval_time: 20m}
      - alertname: CloudMapMcsPeerMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, peer: b}
            exp_annotations: {summary: "Cluster b is listed in peers, but has neither a beacon nor instances."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="ill", pod="1", kind="ServiceExport", reason="NotRegistered"}', values: 41+0x60}
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="well", pod="1", kind="ServiceExport", reason="NotRegistered"}', values: 41 0+0x59}
    alert_rule_test:
      - {alertname: CloudMapMcsExportsNotRegistered, eval_time: 14m}
      - alertname: CloudMapMcsExportsNotRegistered
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "Cloud Map lacks instances of 41 exports."}

  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="ill", pod="1", kind="ServiceImport", reason="NoReadyEndpoints", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", pod="1", kind="ServiceImport", reason="NoReadyEndpoints", object_namespace="shop", object_name="web"}', values: 1 1 stale}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", pod="1", kind="ServiceImport", reason="NoReadyEndpoints", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="well", pod="1", kind="ServiceImport", reason="Failed", object_namespace="shop", object_name="db"}', values: 1+0x90}
    alert_rule_test:
      - {alertname: CloudMapMcsImportWithoutEndpoints, eval_time: 2m}
      - alertname: CloudMapMcsImportWithoutEndpoints
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, namespace: shop, kind: ServiceImport, reason: NoReadyEndpoints, object_namespace: shop, object_name: web}
            exp_annotations: {summary: "No ready endpoint stands behind shop/web, so its requests fail."}

  # One cause in each cluster, with its effects.
  - interval: 1m
    input_series:
      - {series: 'cloudmap_mcs_unhealthy_objects{cluster="region", pod="1", kind="ServiceImport", reason="Frozen"}', values: 2+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="region", pod="1", kind="ServiceImport", reason="Frozen", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="region", pod="1", kind="ServiceImport", reason="Frozen", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="region", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="region", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_missing{cluster="region", pod="1", peer="b"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="outage", pod="1", operation="DiscoverInstances", outcome="timeout"}', values: 0+30x90}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="outage", pod="1", operation="RegisterInstance", outcome="timeout"}', values: 0+30x90}
      - {series: 'cloudmap_mcs_beacon_failing{cluster="outage", pod="1"}', values: 0 1+0x89}
      - {series: 'cloudmap_mcs_polling{cluster="outage", pod="1", reason="feed_unavailable"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_pending_writes{cluster="outage", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_count{cluster="outage", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_mirror_pending_writes{cluster="outage", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_pages_behind_seconds{cluster="outage", pod="1", peer="b"}', values: 0+60x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="outage", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="outage", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="iam", pod="1", operation="DiscoverInstances", outcome="denied"}', values: 0+30x90}
      - {series: 'cloudmap_mcs_cloud_map_requests_total{cluster="iam", pod="1", operation="RegisterInstance", outcome="denied"}', values: 0+30x90}
      - {series: 'cloudmap_mcs_beacon_failing{cluster="iam", pod="1"}', values: 0 1+0x89}
      - {series: 'cloudmap_mcs_polling{cluster="iam", pod="1", reason="feed_unavailable"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_pending_writes{cluster="iam", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_export_confirmation_seconds_count{cluster="iam", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_mirror_pending_writes{cluster="iam", pod="1"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_pages_behind_seconds{cluster="iam", pod="1", peer="b"}', values: 0+60x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="iam", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="iam", pod="1", kind="ServiceExport", reason="Failed", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_unreachable{cluster="dead", pod="1", peer="b"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_stale{cluster="dead", pod="1", peer="b"}', values: 0 0 1+0x88}
      - {series: 'cloudmap_mcs_peer_blind{cluster="dead", pod="1", peer="b"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_peer_pages_behind_seconds{cluster="dead", pod="1", peer="b"}', values: 0+60x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="dead", pod="1", kind="ServiceImport", reason="OnlyStaleEndpoints", object_namespace="shop", object_name="web"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_unhealthy_object{cluster="dead", pod="1", kind="ServiceImport", reason="OnlyStaleEndpoints", object_namespace="shop", object_name="db"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_kubernetes_cache_stale{cluster="api", pod="1", kind="Service"}', values: 1+0x90}
      - {series: 'cloudmap_mcs_leader{cluster="api", pod="1"}', values: 0+0x90}
      - {series: 'cloudmap_mcs_kubernetes_requests_total{cluster="api", pod="1", verb="watch", code="error"}', values: 0+30x90}
      - {series: 'cloudmap_mcs_build_info{cluster="api", pod="1"}', values: 1+0x90}
    promql_expr_test:
      - expr: count by (cluster, alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{cluster="region", alertname="CloudMapMcsImportsFrozen", severity="critical"}', value: 1}
          - {labels: '{cluster="outage", alertname="CloudMapMcsCloudMapUnavailable", severity="critical"}', value: 1}
          - {labels: '{cluster="iam", alertname="CloudMapMcsAccessDenied", severity="critical"}', value: 1}
          - {labels: '{cluster="dead", alertname="CloudMapMcsPeerUnreachable", severity="critical"}', value: 1}
          - {labels: '{cluster="api", alertname="CloudMapMcsCacheStale", severity="critical"}', value: 1}
      - expr: count by (cluster, alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{cluster="region", alertname="CloudMapMcsImportsFrozen", severity="critical"}', value: 1}
          - {labels: '{cluster="outage", alertname="CloudMapMcsCloudMapUnavailable", severity="critical"}', value: 1}
          - {labels: '{cluster="iam", alertname="CloudMapMcsAccessDenied", severity="critical"}', value: 1}
          - {labels: '{cluster="dead", alertname="CloudMapMcsPeerUnreachable", severity="critical"}', value: 1}
          - {labels: '{cluster="api", alertname="CloudMapMcsCacheStale", severity="critical"}', value: 1}
