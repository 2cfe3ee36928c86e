apiVersion: v2
name: cloudmap-mcs
description: Kubernetes Multi-Cluster Services (KEP-1645) on AWS Cloud Map
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [multicluster, mcs, service-discovery, aws, cloud-map]
