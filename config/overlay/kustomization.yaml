# One cluster's settings. Copy this folder for each cluster, and change the image, the role and the variables.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default]
images:
  - name: localhost/cloudmap-mcs
    newName: 111122223333.dkr.ecr.us-west-2.amazonaws.com/cloudmap-mcs
patches:
  # For IRSA. With EKS Pod Identity, leave this patch out.
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: cloudmap-mcs
        namespace: mcs
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/cloudmap-mcs
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: cloudmap-mcs
        namespace: mcs
      spec:
        template:
          spec:
            containers:
              - name: controller
                env:
                  - {name: CLOUDMAP_MCS_CLUSTER_ID, value: "a"}
                  - {name: CLOUDMAP_MCS_CLUSTERSET_ID, value: "prod"}
                  - {name: AWS_REGION, value: us-west-2}
                  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
