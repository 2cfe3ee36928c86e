//! Kubernetes Multi-Cluster Services on AWS Cloud Map.
