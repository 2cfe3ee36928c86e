{{- include "cloudmap-mcs.clean" . -}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cloudmap-mcs.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cloudmap-mcs.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cloudmap-mcs.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: {{ int .Values.probes.port }}, protocol: TCP}
    - ports:
        - {port: {{ int .Values.metrics.port }}, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    # Neither AWS nor a managed API server has fixed addresses, so these go by port.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        {{- range .Values.networkPolicy.egressPorts }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
    {{- if .Values.aws.podIdentity }}
    # The EKS Pod Identity agent.
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports:
        - {port: 80, protocol: TCP}
    {{- end }}
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- if and (include "cloudmap-mcs.checksReachability" .) (ne (toString .Values.mode) "export") }}
    {{- $ranges := list }}
    {{- $allHaveRanges := true }}
    {{- range include "cloudmap-mcs.peers" . | fromJson }}
      {{- $ranges = concat $ranges . }}
      {{- if not . }}{{ $allHaveRanges = false }}{{ end }}
    {{- end }}
    # The checks of imported endpoints. This cluster's own pods are their witnesses.
    - to:
        {{- if and $ranges $allHaveRanges }}
        {{- range uniq $ranges }}
        - ipBlock: {cidr: "{{ . }}{{ if not (contains "/" .) }}/{{ contains ":" . | ternary 128 32 }}{{ end }}"}
        {{- end }}
        {{- else }}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fd00:ec2::/32"]}
        {{- end }}
        - namespaceSelector: {}
      ports:
        - {protocol: TCP}
    {{- end }}
{{- end }}
