{{- /*
A template, because Helm never upgrades a chart's crds/ folder. Helm refuses to install over an object
that it does not own, so a CRD that is someone else's is left to them, unless crds.takeOver is set.
*/ -}}
{{- define "taskaction.crdIsForeign" -}}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "taskactions.flyte.org" -}}
{{- $owner := dig "metadata" "annotations" dict $live -}}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace) -}}
{{- if and $live (not $ours) (not .Values.crds.takeOver) }}true{{ end -}}
{{- end -}}

{{- if and .Values.crds.install (not (include "taskaction.crdIsForeign" .)) }}
{{- $crd := .Files.Get "files/taskactions.yaml" | fromYaml }}
{{- if .Values.flyte.enabled }}
{{- /* A newer Flyte may set fields that we do not know. They are kept, and reported in FieldIgnored. */}}
{{- $_ := set (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec "x-kubernetes-preserve-unknown-fields" true }}
{{- end }}
{{- toYaml $crd }}
{{- end }}
