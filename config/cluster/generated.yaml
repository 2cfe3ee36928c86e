# Generated from charts/cloudmap-mcs by `make generate`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/3084
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: clusterproperties.about.k8s.io
spec:
  group: about.k8s.io
  names:
    categories:
    - multicluster
    kind: ClusterProperty
    plural: clusterproperties
    singular: clusterproperty
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.value
      name: Value
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named fact about this cluster, such as its id or its clusterset.
        properties:
          spec:
            description: The property itself.
            properties:
              value:
                description: The property's value.
                minLength: 1
                type: string
            required:
            - value
            type: object
          status:
            description: Reserved; it has no fields.
            nullable: true
            type: object
        title: ClusterProperty
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.value
      name: Value
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A named fact about this cluster, such as its id or its clusterset.
        properties:
          spec:
            description: The property itself.
            properties:
              value:
                description: The property's value.
                minLength: 1
                type: string
            required:
            - value
            type: object
          status:
            description: Reserved; it has no fields.
            nullable: true
            type: object
        title: ClusterProperty
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    multicluster.x-k8s.io/crd-schema-revision: "0"
    multicluster.x-k8s.io/release-version: v0.5.2
  name: serviceexports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  names:
    kind: ServiceExport
    plural: serviceexports
    shortNames:
    - svcex
    - svcexport
    singular: serviceexport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Conflict")].status
      name: Conflict
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: Serving
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Offers the Service of the same namespace and name to the whole
          clusterset.
        properties:
          spec:
            description: What is exported besides the Service itself.
            properties:
              exportedAnnotations:
                additionalProperties:
                  type: string
                description: Annotations for the ServiceImport in every cluster.
                type: object
              exportedLabels:
                additionalProperties:
                  type: string
                description: Labels for the ServiceImport in every cluster.
                type: object
            type: object
          status:
            description: How the export is doing.
            nullable: true
            properties:
              conditions:
                description: Valid, Ready (other clusters can import it), Serving
                  (it has a ready endpoint), Registered (it is mirrored as Cloud Map
                  instances) and Conflict.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation that this condition was
                        computed from.
                      format: int64
                      minimum: 0
                      nullable: true
                      type: integer
                    reason:
                      description: The cause in CamelCase, for programs. Several causes
                        are joined by commas.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        title: ServiceExport
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Conflict")].status
      name: Conflict
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: Serving
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Offers the Service of the same namespace and name to the whole
          clusterset.
        properties:
          spec:
            description: What is exported besides the Service itself.
            properties:
              exportedAnnotations:
                additionalProperties:
                  type: string
                description: Annotations for the ServiceImport in every cluster.
                type: object
              exportedLabels:
                additionalProperties:
                  type: string
                description: Labels for the ServiceImport in every cluster.
                type: object
            type: object
          status:
            description: How the export is doing.
            nullable: true
            properties:
              conditions:
                description: Valid, Ready (other clusters can import it), Serving
                  (it has a ready endpoint), Registered (it is mirrored as Cloud Map
                  instances) and Conflict.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation that this condition was
                        computed from.
                      format: int64
                      minimum: 0
                      nullable: true
                      type: integer
                    reason:
                      description: The cause in CamelCase, for programs. Several causes
                        are joined by commas.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        title: ServiceExport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    multicluster.x-k8s.io/crd-schema-revision: "0"
    multicluster.x-k8s.io/release-version: v0.5.2
  name: serviceimports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  names:
    kind: ServiceImport
    plural: serviceimports
    shortNames:
    - svcim
    - svcimport
    singular: serviceimport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.ips
      name: IP
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: Serving
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.clusters
      name: Clusters
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="DerivedService")].message
      name: Service
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A service that at least one cluster of the clusterset exports.
          The controller creates it, or fills in one that was declared.
        properties:
          spec:
            description: The service as merged from every cluster that exports it.
            properties:
              internalTrafficPolicy:
                description: Cluster or Local, as on a Service.
                nullable: true
                type: string
              ipFamilies:
                description: IPv4, IPv6 or both, in the order of ips.
                items:
                  type: string
                maxItems: 2
                type: array
              ips:
                description: The ClusterSet IPs, one for each family. A headless service
                  has none.
                items:
                  type: string
                maxItems: 2
                type: array
              ports:
                description: The ports of all exports together.
                items:
                  description: A port that clients connect to.
                  properties:
                    appProtocol:
                      description: The application's protocol, as on a Service.
                      nullable: true
                      type: string
                    name:
                      description: Unique within the service. One port may have no
                        name.
                      nullable: true
                      type: string
                    port:
                      description: The port number.
                      format: int32
                      type: integer
                    protocol:
                      description: TCP, UDP or SCTP.
                      nullable: true
                      type: string
                  required:
                  - port
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              sessionAffinity:
                description: None or ClientIP, as on a Service.
                nullable: true
                type: string
              sessionAffinityConfig:
                description: Settings of session affinity.
                nullable: true
                properties:
                  clientIP:
                    description: Settings of affinity by client address.
                    nullable: true
                    properties:
                      timeoutSeconds:
                        description: How long a client stays with one endpoint, from
                          1 to 86400.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                type: object
              trafficDistribution:
                description: Which endpoints are preferred, as on a Service.
                nullable: true
                type: string
              type:
                description: Whether the service has a virtual IP or is reached through
                  its pods' addresses.
                enum:
                - ClusterSetIP
                - Headless
                type: string
            required:
            - ports
            - type
            type: object
          status:
            description: Where the service comes from, and whether it can be used
              here.
            nullable: true
            properties:
              clusters:
                description: The clusters that export the service.
                items:
                  description: One exporting cluster.
                  properties:
                    cluster:
                      description: The cluster's id, a DNS label.
                      type: string
                  required:
                  - cluster
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - cluster
                x-kubernetes-list-type: map
              conditions:
                description: Ready, Serving (it has a ready endpoint), DerivedService
                  (its message is the name), and those that name a problem, such as
                  Frozen.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation that this condition was
                        computed from.
                      format: int64
                      minimum: 0
                      nullable: true
                      type: integer
                    reason:
                      description: The cause in CamelCase, for programs. Several causes
                        are joined by commas.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpointSliceObjects:
                description: Whether the import's endpoints are published as EndpointSlices.
                enum:
                - Present
                - Absent
                - null
                nullable: true
                type: string
            type: object
        title: ServiceImport
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.ips
      name: IP
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: Serving
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.clusters
      name: Clusters
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="DerivedService")].message
      name: Service
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A service that at least one cluster of the clusterset exports.
          The controller creates it, or fills in one that was declared.
        properties:
          spec:
            description: The service as merged from every cluster that exports it.
            properties:
              internalTrafficPolicy:
                description: Cluster or Local, as on a Service.
                nullable: true
                type: string
              ipFamilies:
                description: IPv4, IPv6 or both, in the order of ips.
                items:
                  type: string
                maxItems: 2
                type: array
              ips:
                description: The ClusterSet IPs, one for each family. A headless service
                  has none.
                items:
                  type: string
                maxItems: 2
                type: array
              ports:
                description: The ports of all exports together.
                items:
                  description: A port that clients connect to.
                  properties:
                    appProtocol:
                      description: The application's protocol, as on a Service.
                      nullable: true
                      type: string
                    name:
                      description: Unique within the service. One port may have no
                        name.
                      nullable: true
                      type: string
                    port:
                      description: The port number.
                      format: int32
                      type: integer
                    protocol:
                      description: TCP, UDP or SCTP.
                      nullable: true
                      type: string
                  required:
                  - port
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              sessionAffinity:
                description: None or ClientIP, as on a Service.
                nullable: true
                type: string
              sessionAffinityConfig:
                description: Settings of session affinity.
                nullable: true
                properties:
                  clientIP:
                    description: Settings of affinity by client address.
                    nullable: true
                    properties:
                      timeoutSeconds:
                        description: How long a client stays with one endpoint, from
                          1 to 86400.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                type: object
              trafficDistribution:
                description: Which endpoints are preferred, as on a Service.
                nullable: true
                type: string
              type:
                description: Whether the service has a virtual IP or is reached through
                  its pods' addresses.
                enum:
                - ClusterSetIP
                - Headless
                type: string
            required:
            - ports
            - type
            type: object
          status:
            description: Where the service comes from, and whether it can be used
              here.
            nullable: true
            properties:
              clusters:
                description: The clusters that export the service.
                items:
                  description: One exporting cluster.
                  properties:
                    cluster:
                      description: The cluster's id, a DNS label.
                      type: string
                  required:
                  - cluster
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - cluster
                x-kubernetes-list-type: map
              conditions:
                description: Ready, Serving (it has a ready endpoint), DerivedService
                  (its message is the name), and those that name a problem, such as
                  Frozen.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation that this condition was
                        computed from.
                      format: int64
                      minimum: 0
                      nullable: true
                      type: integer
                    reason:
                      description: The cause in CamelCase, for programs. Several causes
                        are joined by commas.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpointSliceObjects:
                description: Whether the import's endpoints are published as EndpointSlices.
                enum:
                - Present
                - Absent
                - null
                nullable: true
                type: string
            type: object
        title: ServiceImport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloudmap-mcs-coredns
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudmap-mcs-coredns
  labels:
    app.kubernetes.io/instance: mcs
    app.kubernetes.io/name: cloudmap-mcs
    app.kubernetes.io/version: 0.3.0
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cloudmap-mcs-coredns
subjects:
  - kind: ServiceAccount
    name: "coredns"
    namespace: "kube-system"
