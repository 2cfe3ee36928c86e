{{- include "cloudmap-mcs.clean" . -}}
{{- if .Values.alerts.enabled }}
{{- $alerts := .Values.alerts }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $unknown := $alerts.disabled | default list }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- if $rule.record }}
    {{- $rules = append $rules $rule }}
  {{- else if has $rule.alert $unknown }}
    {{- $unknown = without $unknown $rule.alert }}
  {{- else }}
    {{- $_ := mergeOverwrite $rule.labels ($alerts.alertLabels | default dict) }}
    {{- with $alerts.runbookUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
    {{- end }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "alerts.disabled has %s: write names from the runbook, such as CloudMapMcsPolling" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "cloudmap-mcs.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cloudmap-mcs.labelsWith" (list . $alerts.labels) | nindent 4 }}
spec:
  groups:
    {{- set $group "rules" $rules | list | toYaml | nindent 4 }}
{{- end }}
