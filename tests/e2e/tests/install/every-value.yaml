# Sets every flag to something other than its default, and switches on every part of the chart.
clusterId: 123456789012
clustersetId: "prod$(HOME)"
aws: {region: us-west-2, irsaRoleArn: "arn:aws:iam::111122223333:role/pod"}
cloudMap:
  region: eu-west-1
  namespace: mesh.internal
  format: packed
  preferNamespaces: [ns-abcdefgh12345678, 444455556666]
  createNamespaces: false
  tags: {team: platform and tools, cost-centre: 4711000}
  roleArn: arn:aws:iam::444455556666:role/mesh
  externalId: 20240101
  endpoint: http://127.0.0.1:1
  discoveryEndpoint: http://127.0.0.1:2
  timeout: 1m30s
  qps: 0.5
  rates: {RegisterInstance: 4/80, ListServices: 0.5/5}
  namespaceQuota: 100
  instanceQuota: 2000000
  emptyServiceTtl: 0
mode: import
namespaceSelector: team in (shop,pay),!legacy
excludeNamespaces: [kube-system, 2024]
ignoreSliceManagers: [sync.example.com, mirror]
importMetadata: {allow: [example.com/*, team], deny: [example.com/secret]}
zoneIds: {us-west-2a: usw2-az1, us-west-2b: usw2-az2}
changeFeed: false
pollInterval: 500ms
clusterTtl: 0
checkReachability: false
peers: {a: [10.1.0.0/16, "fd00:1::/64"], b: []}
failoverMinShare: 0
replaceSilentCluster: false
drained: true
weight: 0
prefer: [SameCluster, west]
confirmMoveFrom: ["old,one us-west-2 - per-namespace", "old us-east-1 111122223333 single:mesh"]
takeoverGracePeriod: 1h
leaderElection: {enabled: false, namespace: cloud-map-mcs-system}
kubeApi: {qps: 20, burst: 40, timeout: 5s, listTimeout: 2m, pageSize: 100, kubeconfig: /etc/extra/kubeconfig}
externalNamespaces: [ecs.local, vms]
autoExportSelector: mesh in (on,yes)
derivedServiceLabels: {team: platform, tier: 2}
derivedServiceAnnotations: {networking.istio.io/exportTo: "~", note: "a, b"}
derivedServiceInherit: [example.com/*]
log: {level: debug, format: text}
metrics: {port: 9090}
probes: {port: 9091}

image:
  repository: localhost:5000/mcs
  tag: 20240101
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
imagePullSecrets: [{name: registry}]
replicas: 1
resources: {limits: {memory: 1Gi}}
commonLabels: {team: platform}
podLabels: {tier: system, app.kubernetes.io/name: other}
podAnnotations: {example.com/note: "{{ stays text }}"}
extraArgs: [--zap-time-encoding=epoch]
extraEnv: [{name: AWS_REGION, value: us-east-2}, {name: SSL_CERT_FILE, value: /etc/extra/ca.pem}]
extraEnvFrom: [{configMapRef: {name: proxy}}]
extraVolumes: [{name: extra, configMap: {name: extra}}]
extraVolumeMounts: [{name: extra, mountPath: /etc/extra}]
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
priorityClassName: system-cluster-critical
topologySpreadConstraints:
  - {topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {tier: system}}}
serviceAccount: {name: controller, annotations: {example.com/owner: platform}}
coredns: {serviceAccount: dns, namespace: dns-system}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egressPorts: [443]
  extraEgress: [{ports: [{port: 3128}]}]
serviceMonitor: {enabled: true, labels: {release: prometheus}, relabelings: [{targetLabel: cluster, replacement: a}]}
alerts:
  enabled: true
  labels: {release: prometheus}
  alertLabels: {team: platform}
  disabled: [CloudMapMcsLeftDrained]
  runbookUrl: https://example.com/runbook.md
dashboard: {enabled: true, namespace: default, annotations: {grafana_folder: Network}}
