//! Turns the types into CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::{CustomResourceExt, ResourceExt};

use super::{ClusterProperty, ExportedSelectors, ServiceExport, ServiceImport};

/// Installs the CRDs, or upgrades older ones in place.
pub const INSTALL_COMMAND: &str =
    "cloudmap-mcs crds | kubectl apply --server-side --force-conflicts -f -";

/// The upstream release whose schema ours matches. Installers compare these so as not to downgrade.
const SCHEMA_LABELS: [(&str, &str); 2] = [
    ("multicluster.x-k8s.io/release-version", "v0.5.2"),
    ("multicluster.x-k8s.io/crd-schema-revision", "0"),
];
/// The API server demands this of every group under `k8s.io`.
const APPROVAL: (&str, &str) = (
    "api-approved.kubernetes.io",
    "https://github.com/kubernetes/enhancements/pull/3084",
);

pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        ClusterProperty::crd(),
        ServiceExport::crd(),
        ServiceImport::crd(),
    ];
    for crd in &mut all {
        if crd.spec.group.ends_with(".k8s.io") {
            crd.annotations_mut()
                .insert(APPROVAL.0.into(), APPROVAL.1.into());
        } else {
            crd.labels_mut()
                .extend(SCHEMA_LABELS.map(|(key, value)| (key.into(), value.into())));
        }
        crd.spec.versions = crd.spec.versions.iter().flat_map(both_versions).collect();
    }
    all
}

/// The versions have the same fields, so the API server converts between them unaided.
fn both_versions(
    derived: &CustomResourceDefinitionVersion,
) -> [CustomResourceDefinitionVersion; 2] {
    [("v1alpha1", false), ("v1beta1", true)].map(|(name, storage)| {
        let mut version = derived.clone();
        version.name = name.into();
        version.storage = storage;
        // The derive requires `spec`; the API does not.
        if let Some(root) = version
            .schema
            .as_mut()
            .and_then(|s| s.open_api_v3_schema.as_mut())
        {
            root.required = None;
        }
        version
    })
}

/// Each CRD's file name and YAML document.
pub fn definitions_yaml() -> Result<Vec<(String, String)>, serde_saphyr::ser::Error> {
    definitions()
        .iter()
        .map(|crd| {
            let file = format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural);
            Ok((file, format!("---\n{}", serde_saphyr::to_string(crd)?)))
        })
        .collect()
}

/// The CRD that comes and goes with the chart's admission policy.
pub fn selectors_definition_yaml() -> Result<String, serde_saphyr::ser::Error> {
    serde_saphyr::to_string(&ExportedSelectors::crd())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn the_crds_folder_holds_exactly_what_the_types_generate() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("crds");
        let generated = definitions_yaml().unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), generated.len());
        for (file, yaml) in generated {
            let stored = fs::read_to_string(folder.join(&file)).unwrap();
            assert_eq!(
                stored, yaml,
                "crds/{file} is out of date: run `make generate`"
            );
        }
    }
}
