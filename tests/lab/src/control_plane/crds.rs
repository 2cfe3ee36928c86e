//! Which CustomResourceDefinitions a cluster starts with.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::{Api, Kind};
use crate::tools::repository;
use crate::wait::eventually;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Crds {
    /// The project's own, from `crds/`.
    #[default]
    Ours,
    /// YAML files, or folders of them.
    Files(Vec<PathBuf>),
    None,
}

impl Crds {
    /// The MCS API's own, without ClusterProperty. `None` where they are not beside the repository.
    pub fn upstream() -> Option<Self> {
        Self::beside_repository("mcs-api-v0.5.0")
    }

    /// The AWS controller's. `None` where they are not beside the repository.
    pub fn aws_controller() -> Option<Self> {
        Self::beside_repository("aws-controller")
    }

    fn beside_repository(name: &str) -> Option<Self> {
        let folder = repository().join("../shared/upstream-crds").join(name);
        folder.is_dir().then(|| Self::Files(vec![folder]))
    }

    /// Applies them, and waits until they are served.
    pub async fn install(&self, api: &Api) -> Result<()> {
        let mut names = Vec::new();
        for mut crd in self.load()? {
            // The API server demands this in Kubernetes' own groups; upstream adds it when it releases.
            if crd["spec"]["group"]
                .as_str()
                .is_some_and(|group| group.ends_with(".k8s.io"))
            {
                let approval = &mut crd["metadata"]["annotations"]["api-approved.kubernetes.io"];
                if approval.is_null() && *self != Self::Ours {
                    *approval = json!("unapproved, test copy");
                }
            }
            let applied = api.apply(Kind::CRD, "", &crd).await?;
            names.push(
                applied["metadata"]["name"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
            );
        }
        for name in names {
            eventually(&format!("the CRD {name} to be established"), async || {
                let crd = api.get(Kind::CRD, "", &name).await?;
                let established = crate::Condition::of(&crd, "Established");
                ensure!(
                    established.is_some_and(|condition| condition.status == "True"),
                    "{}",
                    crd["status"]
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    fn load(&self) -> Result<Vec<Value>> {
        let paths = match self {
            Self::Ours => vec![repository().join("crds")],
            Self::Files(paths) => paths.clone(),
            Self::None => Vec::new(),
        };
        let mut crds = Vec::new();
        for path in paths {
            crds.extend(
                read_yaml(&path)
                    .with_context(|| format!("cannot read CRDs from {}", path.display()))?,
            );
        }
        crds.retain(|document| document["kind"] == Kind::CRD.name);
        Ok(crds)
    }
}

fn read_yaml(path: &Path) -> Result<Vec<Value>> {
    if !path.is_dir() {
        return Ok(serde_saphyr::from_multiple(&fs::read_to_string(path)?)?);
    }
    let mut documents = Vec::new();
    for entry in fs::read_dir(path)? {
        let file = entry?.path();
        if file
            .extension()
            .is_some_and(|extension| extension == "yaml")
        {
            documents.extend(read_yaml(&file)?);
        }
    }
    Ok(documents)
}
