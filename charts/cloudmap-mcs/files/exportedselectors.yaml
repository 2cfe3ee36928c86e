apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exportedselectors.cloudmap-mcs.internal
spec:
  group: cloudmap-mcs.internal
  names:
    kind: ExportedSelectors
    plural: exportedselectors
    singular: exportedselectors
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The parameter of the admission policy for deploys. The controller keeps one in
          each namespace that exports pods.
        properties:
          spec:
            description: Which pods of the namespace get a preStop sleep.
            properties:
              optedOut:
                description: >-
                  Those of the exports that opt out. Their pods are left alone, whatever else
                  selects them.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              selectors:
                description: The selectors of the exported Services.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
            required:
            - optedOut
            - selectors
            type: object
        required:
        - spec
        title: ExportedSelectors
        type: object
    served: true
    storage: true
