use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which pods of the namespace get a preStop sleep.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cloudmap-mcs.internal",
    version = "v1",
    kind = "ExportedSelectors",
    plural = "exportedselectors",
    doc = "The parameter of the admission policy for deploys. The controller keeps one in each namespace that exports pods.",
    namespaced
)]
#[serde(rename_all = "camelCase")]
pub struct ExportedSelectorsSpec {
    /// The selectors of the exported Services.
    pub selectors: Vec<BTreeMap<String, String>>,
    /// Those of the exports that opt out. Their pods are left alone, whatever else selects them.
    pub opted_out: Vec<BTreeMap<String, String>>,
}
