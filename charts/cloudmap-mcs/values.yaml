# docs/values.md is generated from this file: "##" starts a section, and the comment above a value describes it.

## Identity

# `--cluster-id`: a DNS label, unique in the clusterset. Empty reads the ClusterProperty `cluster.clusterset.k8s.io`.
clusterId: ""
# `--clusterset-id`: the same in every cluster. Empty reads the ClusterProperty `clusterset.k8s.io`.
clustersetId: ""

## AWS

aws:
  # The pod's `AWS_REGION`.
  region: ""
  # The IAM role for the service account, with IRSA.
  irsaRoleArn: ""
  # Credentials come from EKS Pod Identity. The network policy then admits its agent.
  podIdentity: false

## Cloud Map

cloudMap:
  # `--cloud-map-region`: the region that holds the clusterset, if not `aws.region`.
  region: ""
  # `--cloud-map-namespace`: one Cloud Map namespace for the whole clusterset. Empty uses one for each Kubernetes namespace.
  namespace: ""
  # `--cloud-map-format`: which exports are mirrored as instances, for ECS and other clients of Cloud Map. `instances` mirrors all, and `packed` those that ask. Clusters read each other's pages with either.
  format: instances
  # `--prefer-namespace`: ids, ARNs or owner accounts that decide between namespaces of one name.
  preferNamespaces: []
  # `--create-namespaces`: false never creates a Cloud Map namespace.
  createNamespaces: true
  # `--cloud-map-tag`: tags for the namespaces and services that the controller creates.
  tags: {}
  # `--cloud-map-role-arn`: a further role to assume, as in another account.
  roleArn: ""
  # `--cloud-map-external-id`: the external id that this role demands.
  externalId: ""
  # `--cloud-map-endpoint`: the control plane's URL.
  endpoint: ""
  # `--cloud-map-discovery-endpoint`: the discovery plane's URL.
  discoveryEndpoint: ""
  # `--cloud-map-timeout`: the deadline of one attempt.
  timeout: 10s
  # `--cloud-map-qps`: calls a second, over all operations.
  qps: 200
  # `--cloud-map-rate`: calls a second and burst by operation, as `{RegisterInstance: 4/80}`.
  rates: {}
  # `--namespace-quota`: the account's quota of namespaces, for metrics and alerts.
  namespaceQuota: 50
  # `--instance-quota`: the account's quota of instances in a namespace, likewise. With `cloudMap.namespace`, the mirror stops short of it, which leaves room for pages.
  instanceQuota: 2000
  # `--empty-service-ttl`: how long a service stands empty before it is deleted. 0 means for ever.
  emptyServiceTtl: 5m

## Controller

# `--mode`: `both`, `export` or `import`. RBAC covers only that side, and `import` never writes to Cloud Map.
mode: both
# `--namespace-selector`: serve only the namespaces that match, as `team in (shop,pay)`.
namespaceSelector: ""
# `--exclude-namespaces`: never serve these namespaces.
excludeNamespaces: []
# `--ignore-slice-managers`: never export EndpointSlices with these `managed-by` labels, besides those of the known multi-cluster tools.
ignoreSliceManagers: []
importMetadata:
  # `--import-metadata-allow`: import only these keys of exported labels and annotations. A final `*` matches any rest.
  allow: []
  # `--import-metadata-deny`: never import these keys.
  deny: []
# `--zone-id`: what zone names mean in this account, as `{us-west-2a: usw2-az1}`.
zoneIds: {}
# `--change-feed`: false writes no pages and no beacon, and polls every service. Other clusters then poll this one's instances.
changeFeed: true
# `--poll-interval`: how often instances are read while a cluster cannot be followed by its beacon and its pages.
pollInterval: 6s
# `--cluster-ttl`: how long a cluster may be silent before it is stale, and traffic leaves it. 0 means for ever.
clusterTtl: 2m
# `--check-reachability`: open TCP connections to imported endpoints, to tell whether other clusters' pods are alive. The flag alone defaults to false.
checkReachability: true
# `--peer`: import only from these clusters, and only addresses in their ranges, as `{blue: [10.1.0.0/16], green: []}`. Empty imports from all.
peers: {}
# `--failover-min-share`: the share of ready endpoints that the other clusters must hold for traffic to leave a stale, unreachable or drained one.
failoverMinShare: 0.1
# `--replace-silent-cluster`: export once an older cluster with this id is stale, as after a rebuild.
replaceSilentCluster: true
# `--drained`: start with this cluster drained.
drained: false
# `--weight`: the percentage of each export's ready endpoints that serve beside a healthy cluster at 100.
weight: 100
# `--prefer`: the clusters that get this cluster's traffic first, in order, as `[SameCluster]`.
prefer: []
# `--confirm-move-from`: origins whose imports may go, as the `Frozen` condition prints them.
confirmMoveFrom: []
# `--takeover-grace-period`: how long the AWS controller's spare cluster IPs keep serving.
takeoverGracePeriod: 10m
deploys:
  # The `preStop` sleep that an admission policy gives the pods of exported Services, where the cluster serves that API. It sets `--write-selectors`. 0 leaves the policy out.
  preStopSeconds: 15
leaderElection:
  # `--leader-elect`: false allows one replica only.
  enabled: true
  # `--leader-election-namespace`: where the Lease is, if not in the release's namespace. The AWS controller's is in `cloud-map-mcs-system`.
  namespace: ""
kubeApi:
  # `--kube-api-qps`: requests a second to the API server, Lease renewals aside.
  qps: 100
  # `--kube-api-burst`: requests at once after a quiet time.
  burst: 200
  # `--kube-api-timeout`: the deadline of a request other than a list or watch.
  timeout: 10s
  # `--kube-api-list-timeout`: the deadline of one page of a list.
  listTimeout: 60s
  # `--kube-api-page-size`: objects in one page.
  pageSize: 500
  # `--kubeconfig`: a file from `extraVolumes`, in place of the service account.
  kubeconfig: ""
log:
  # `--log-level`: `error`, `warn`, `info` or `debug`.
  level: info
  # `--log-format`: `json` or `text`.
  format: json
metrics:
  # `--metrics-bind-address`: the port of `/metrics`.
  port: 8080
probes:
  # `--health-probe-bind-address`: the port of `/healthz` and `/readyz`.
  port: 8081

## Integrations

# `--external-namespaces`: the Cloud Map namespaces from which a Service may take its endpoints, as from ECS.
externalNamespaces: []
# `--auto-export-selector`: export each Service that matches, as `mesh=on`.
autoExportSelector: ""
# `--derived-service-label`: labels for every derived Service.
derivedServiceLabels: {}
# `--derived-service-annotation`: annotations for every derived Service.
derivedServiceAnnotations: {}
# `--derived-service-inherit`: the keys of exported labels and annotations that a derived Service gets too.
derivedServiceInherit: []

## Pods

image:
  # The image, without its tag. A default in `localhost` is in no registry: build and push your own.
  repository: localhost/cloudmap-mcs
  # Empty means the chart's `appVersion`.
  tag: ""
  # A `sha256:` digest, which then decides in place of the tag.
  digest: ""
  # `IfNotPresent`, `Always` or `Never`.
  pullPolicy: IfNotPresent
# Secrets for a private registry, as `[{name: registry}]`.
imagePullSecrets: []
# One leads, and the others stand by.
replicas: 2
resources:
  # Enough for 600 exports.
  requests: {cpu: 50m, memory: 64Mi}
  # Over twice the memory that 6,000 exports need. The controller has one thread, so one CPU does not throttle it.
  limits: {cpu: "1", memory: 256Mi}
# The name of the chart's objects. Empty means `cloudmap-mcs`, whatever the release is called.
fullnameOverride: ""
# Labels for every object but the CRDs.
commonLabels: {}
# More labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# The pod's security context.
podSecurityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
# The container's security context.
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
# More arguments for the controller.
extraArgs: []
# More variables, such as `HTTPS_PROXY`. One that the chart also sets replaces the chart's.
extraEnv: []
# ConfigMaps and Secrets to take variables from.
extraEnvFrom: []
# Volumes, as for a CA bundle.
extraVolumes: []
# Where the container mounts them.
extraVolumeMounts: []

## Scheduling

# The pods' node selector.
nodeSelector: {kubernetes.io/os: linux}
# The pods' tolerations.
tolerations: []
# The pods' affinity.
affinity: {}
# The pods' priority class, such as `system-cluster-critical`.
priorityClassName: ""
# Spreads the pods over nodes and zones. A constraint without `labelSelector` gets the chart's.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
podDisruptionBudget:
  # Lets one pod be evicted at a time. It applies from two replicas.
  enabled: true

## CRDs and access

crds:
  # Install and upgrade the CRDs. They stay when the release goes.
  install: true
  # False leaves out the ClusterProperty CRD alone.
  clusterProperty: true
serviceAccount:
  # False uses an existing one.
  create: true
  # Empty means the name of the chart's other objects.
  name: ""
  # Annotations for the service account.
  annotations: {}
rbac:
  # False leaves every role and binding to you.
  create: true
  # Lets the roles `view`, `edit` and `admin` read exports and imports.
  usersMayView: true
  # Lets the roles `edit` and `admin` write exports.
  usersMayExport: true
coredns:
  # Lets CoreDNS read imports, and the controller its settings, unless `mode` is `export`. CoreDNS keeps its role when the release goes.
  rbac: true
  # CoreDNS's service account.
  serviceAccount: coredns
  # That account's namespace.
  namespace: kube-system
networkPolicy:
  # Admits only scrapes and probes, calls to DNS, the API server and AWS, and the checks of `checkReachability`. For those it opens every TCP port, to nearly any address unless all `peers` have ranges.
  enabled: false
  # The peers that may scrape. Empty admits all.
  metricsFrom: []
  # The TCP ports of the API server, AWS and any proxy.
  egressPorts: [443, 6443]
  # More egress rules.
  extraEgress: []

## Monitoring

serviceMonitor:
  # Needs the Prometheus Operator's CRDs.
  enabled: false
  # Labels by which Prometheus selects it.
  labels: {}
  # The time between scrapes.
  interval: 30s
  # Relabelings of the targets.
  relabelings: []
  # Relabelings of the samples.
  metricRelabelings: []
alerts:
  # A PrometheusRule with the alerts of the runbook. Needs the Prometheus Operator's CRDs.
  enabled: false
  # Labels by which Prometheus selects it.
  labels: {}
  # Labels to add to every alert.
  alertLabels: {}
  # The names of alerts to leave out.
  disabled: []
  # Where `docs/runbook.md` can be read. Each alert then links to its entry.
  runbookUrl: ""
dashboard:
  # A ConfigMap with the Grafana dashboard.
  enabled: false
  # Its namespace, if not the release's.
  namespace: ""
  # Labels by which Grafana's sidecar finds it.
  labels: {grafana_dashboard: "1"}
  # Annotations, as for a folder.
  annotations: {}
