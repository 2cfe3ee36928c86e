# Every field of the spec, and an endpoint that will terminate.
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  ports:
    - {name: http, port: 80, targetPort: web, appProtocol: http}
    - {name: dns, port: 53, targetPort: 5353, protocol: UDP}
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 600}}
  trafficDistribution: PreferClose
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-ipv4, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080, appProtocol: http}, {name: dns, port: 5353, protocol: UDP}]
endpoints:
  - {addresses: [10.1.0.1], nodeName: node-1, zone: us-west-2a, conditions: {ready: true, serving: true, terminating: false}}
  - {addresses: [10.1.0.2], conditions: {ready: false, serving: false, terminating: false}}
  - {addresses: [10.1.0.3], conditions: {ready: true, serving: true, terminating: false}}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata: {name: web, namespace: shop}
spec: {exportedLabels: {team: red}, exportedAnnotations: {example.com/owner: shop}}
---
# Headless, with a host name and no port.
apiVersion: v1
kind: Service
metadata: {name: db, namespace: shop}
spec:
  clusterIP: None
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db-ipv4, namespace: shop, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
endpoints:
  - {addresses: [10.1.1.1], hostname: db-0, conditions: {ready: true, serving: true, terminating: false}}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata: {name: db, namespace: shop}
---
# Both address families.
apiVersion: v1
kind: Service
metadata: {name: dual, namespace: shop}
spec:
  ports: [{name: http, port: 80, targetPort: 8080}]
  ipFamilyPolicy: RequireDualStack
  internalTrafficPolicy: Local
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dual-ipv4, namespace: shop, labels: {kubernetes.io/service-name: dual}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
  - {addresses: [10.1.2.1], conditions: {ready: true, serving: true, terminating: false}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dual-ipv6, namespace: shop, labels: {kubernetes.io/service-name: dual}}
addressType: IPv6
ports: [{name: http, port: 8080}]
endpoints:
  - {addresses: ["fd00:1::1"], conditions: {ready: true, serving: true, terminating: false}}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata: {name: dual, namespace: shop}
---
# A placeholder, drained, whose spec is compressed and cut into pieces.
apiVersion: v1
kind: Service
metadata: {name: idle, namespace: shop}
spec:
  ports: [{port: 9000, protocol: SCTP}]
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata: {name: idle, namespace: shop, annotations: {cloudmap-mcs.internal/drain: "true"}}
spec: {exportedAnnotations: {example.com/noise: $NOISE}}
---
# Not valid, since it has no Service.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata: {name: missing, namespace: shop}
