{{- include "cloudmap-mcs.clean" . -}}
{{- /* docs/deploys.md. The controller keeps the parameter, and uninstalling deletes it with its CRD. */}}
{{- with include "cloudmap-mcs.policyApi" . }}
{{- $name := printf "%s-pre-stop" (include "cloudmap-mcs.name" $) }}
{{- $seconds := include "cloudmap-mcs.preStopSeconds" $ }}
{{- $crd := $.Files.Get "files/exportedselectors.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "cloudmap-mcs.labels" $ | fromYaml) }}
{{ toYaml $crd }}
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "cloudmap-mcs.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  # For the containers that a webhook adds.
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: cloudmap-mcs.internal/v1, kind: ExportedSelectors}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: restarts
      expression: object.spec.restartPolicy == 'Always'
    - name: is-no-static-pod
      expression: "!object.metadata.?annotations['kubernetes.io/config.mirror'].hasValue()"
    - name: does-not-opt-out
      expression: >-
        !(object.metadata.?annotations['cloudmap-mcs.internal/pre-stop'].orValue('').trim().lowerAscii() in ['false', 'f', '0'])
    - name: is-exported
      expression: >-
        has(object.metadata.labels) && [object.metadata.labels].all(labels,
          params.spec.selectors.exists(one, one.all(key, key in labels && labels[key] == one[key])) &&
          !params.spec.optedOut.exists(one, one.all(key, key in labels && labels[key] == one[key])))
  variables:
    - name: mark
      expression: "'cloudmap-mcs.internal/pre-stop-seconds'"
    - name: isMarked
      expression: object.metadata.?annotations[variables.mark].hasValue()
    - name: grace
      expression: object.spec.terminationGracePeriodSeconds
    - name: isBare
      expression: object.spec.containers.exists(one, !one.?lifecycle.preStop.hasValue())
  mutations:
    # In 1.34 an apply configuration fails on a pod that repeats a variable or a port.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(index, one, !one.?lifecycle.preStop.hasValue(),
            has(one.lifecycle)
              ? JSONPatch{op: 'add', path: '/spec/containers/' + string(index) + '/lifecycle/preStop', value: {'sleep': {'seconds': {{ $seconds }} }}}
              : JSONPatch{op: 'add', path: '/spec/containers/' + string(index) + '/lifecycle', value: {'preStop': {'sleep': {'seconds': {{ $seconds }} }}}}
          ) + (!variables.isBare && !variables.isMarked ? [] : [
            JSONPatch{op: 'add', path: '/spec/terminationGracePeriodSeconds', value:
              variables.isMarked && variables.grace < {{ $seconds }} ? {{ $seconds }}
                : variables.isMarked ? variables.grace : variables.grace + {{ $seconds }} },
            has(object.metadata.annotations)
              ? JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(variables.mark), value: '{{ $seconds }}'}
              : JSONPatch{op: 'add', path: '/metadata/annotations', value: {variables.mark: '{{ $seconds }}'}}
          ])
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "cloudmap-mcs.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  # Without a namespace, it is the pod's.
  paramRef: {name: cloudmap-mcs, parameterNotFoundAction: Allow}
{{- end }}
