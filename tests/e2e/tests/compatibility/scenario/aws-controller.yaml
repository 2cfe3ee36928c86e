# An import as the AWS controller leaves it, with a Service for each exporting cluster.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata:
  name: legacy
  namespace: shop
  annotations:
    multicluster.k8s.aws/derived-service: '[{"cluster":"c","derived-service":"imported-c"},{"cluster":"d","derived-service":"imported-d"}]'
spec: {type: ClusterSetIP, ports: [{name: http, port: 80, protocol: TCP}]}
---
apiVersion: v1
kind: Service
metadata:
  name: imported-c
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: legacy, multicluster.kubernetes.io/source-cluster: c}
spec: {ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata:
  name: imported-d
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: legacy, multicluster.kubernetes.io/source-cluster: d}
spec: {ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: imported-c-1
  namespace: shop
  labels:
    multicluster.kubernetes.io/service-name: legacy
    multicluster.kubernetes.io/source-cluster: c
    kubernetes.io/service-name: imported-c
    endpointslice.kubernetes.io/managed-by: aws-cloud-map-mcs-controller-for-k8s
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [10.3.0.1]}]
