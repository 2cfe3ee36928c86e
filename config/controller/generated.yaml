# Generated from charts/cloudmap-mcs by `make generate`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "cloudmap-mcs"
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: cloudmap-mcs
      app.kubernetes.io/instance: "mcs"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "cloudmap-mcs"
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "cloudmap-mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [about.k8s.io]
    resources: [clusterproperties]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [list, watch, patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status]
    verbs: [patch]
  # Shows whether the AWS controller ran here. A Role cannot grant it, since that namespace may not exist.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [aws-cloud-map-mcs-controller-for-k8s-lock]
    verbs: [get]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloudmap-mcs-view
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports, serviceimports]
    verbs: [get, list, watch]
  - apiGroups: [cloudmap-mcs.internal]
    resources: [exportedselectors]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloudmap-mcs-edit
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "cloudmap-mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "cloudmap-mcs"
subjects:
  - kind: ServiceAccount
    name: "cloudmap-mcs"
    namespace: "mcs"
---
# So that `doctor` in the pod can check DNS, and print the Corefile with our lines.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cloudmap-mcs-doctor
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [coredns, node-local-dns]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [coredns]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cloudmap-mcs-election
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [aws-cloud-map-mcs-controller-for-k8s-lock]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloudmap-mcs-doctor
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cloudmap-mcs-doctor
subjects:
  - kind: ServiceAccount
    name: "cloudmap-mcs"
    namespace: "mcs"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloudmap-mcs-election
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cloudmap-mcs-election
subjects:
  - kind: ServiceAccount
    name: "cloudmap-mcs"
    namespace: "mcs"
---
apiVersion: v1
kind: Service
metadata:
  name: cloudmap-mcs-metrics
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/instance: "mcs"
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "cloudmap-mcs"
  namespace: "mcs"
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: cloudmap-mcs
      app.kubernetes.io/instance: "mcs"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: mcs
        app.kubernetes.io/name: cloudmap-mcs
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: "cloudmap-mcs"
      # A Service's variables could pass for flags.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/instance: mcs
              app.kubernetes.io/name: cloudmap-mcs
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/instance: mcs
              app.kubernetes.io/name: cloudmap-mcs
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: controller
          image: "localhost/cloudmap-mcs:0.3.0"
          env:
            - name: CLOUDMAP_MCS_CHANGE_FEED
              value: "on"
            - name: CLOUDMAP_MCS_CHECK_REACHABILITY
              value: "true"
            - name: CLOUDMAP_MCS_CLOUD_MAP_FORMAT
              value: instances
            - name: CLOUDMAP_MCS_CLOUD_MAP_QPS
              value: "200"
            - name: CLOUDMAP_MCS_CLOUD_MAP_TIMEOUT
              value: 10s
            - name: CLOUDMAP_MCS_CLUSTER_TTL
              value: 2m
            - name: CLOUDMAP_MCS_CREATE_NAMESPACES
              value: "true"
            - name: CLOUDMAP_MCS_DRAINED
              value: "false"
            - name: CLOUDMAP_MCS_EMPTY_SERVICE_TTL
              value: 5m
            - name: CLOUDMAP_MCS_FAILOVER_MIN_SHARE
              value: "0.1"
            - name: CLOUDMAP_MCS_HEALTH_PROBE_BIND_ADDRESS
              value: :8081
            - name: CLOUDMAP_MCS_INSTANCE_QUOTA
              value: "2000"
            - name: CLOUDMAP_MCS_KUBE_API_BURST
              value: "200"
            - name: CLOUDMAP_MCS_KUBE_API_LIST_TIMEOUT
              value: 60s
            - name: CLOUDMAP_MCS_KUBE_API_PAGE_SIZE
              value: "500"
            - name: CLOUDMAP_MCS_KUBE_API_QPS
              value: "100"
            - name: CLOUDMAP_MCS_KUBE_API_TIMEOUT
              value: 10s
            - name: CLOUDMAP_MCS_LEADER_ELECT
              value: "true"
            - name: CLOUDMAP_MCS_LOG_FORMAT
              value: json
            - name: CLOUDMAP_MCS_LOG_LEVEL
              value: info
            - name: CLOUDMAP_MCS_METRICS_BIND_ADDRESS
              value: :8080
            - name: CLOUDMAP_MCS_MODE
              value: both
            - name: CLOUDMAP_MCS_NAMESPACE_QUOTA
              value: "50"
            - name: CLOUDMAP_MCS_POLL_INTERVAL
              value: 6s
            - name: CLOUDMAP_MCS_REPLACE_SILENT_CLUSTER
              value: "true"
            - name: CLOUDMAP_MCS_TAKEOVER_GRACE_PERIOD
              value: 10m
            - name: CLOUDMAP_MCS_WEIGHT
              value: "100"
            - name: CLOUDMAP_MCS_WRITE_SELECTORS
              value: "false"
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          # Both answer from memory, so an outage of Cloud Map or the API server restarts nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
