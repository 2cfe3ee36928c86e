//! The two formats: which one the tests run in, and what a cluster has stored. Both have pages, and
//! `instances` also mirrors every export.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use cloudmap_sim::{InstanceView, Simulator};
use serde_json::Value;

use crate::api::{elements, text};
use crate::cluster::split_key;
use crate::wait::within;

/// What the manual promises for a small cluster.
pub const LONGEST_SWITCH: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Instances,
    Packed,
}

impl Format {
    /// The format of every controller that is not given one.
    pub fn under_test() -> Self {
        match chosen() {
            Some(name) if name == Self::Packed.name() => Self::Packed,
            _ => Self::Instances,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Instances => "instances",
            Self::Packed => "packed",
        }
    }
}

/// `LAB_FORMAT` as it was typed, so that the controller refuses a mistake.
pub(crate) fn chosen() -> Option<String> {
    env::var("LAB_FORMAT").ok().filter(|name| !name.is_empty())
}

/// Ends a test that is about the mirror, if the tests run in the format `packed`:
/// `only_in_instances!("it damages an instance")`.
#[macro_export]
macro_rules! only_in_instances {
    ($why:literal) => {
        if $crate::Format::under_test() != $crate::Format::Instances {
            return $crate::skip(concat!("it needs the format instances: ", $why));
        }
    };
}

/// Whether a Cloud Map service of this name holds pages.
pub fn holds_pages(service: &str) -> bool {
    service.starts_with("_pages.")
}

/// The records that a page stands for: one for each address and port, or a placeholder. Each has the
/// page's attributes and its own address. This follows docs/formats.md, and shares no code with the controller.
pub(crate) fn records_in(page: &InstanceView) -> Result<Vec<InstanceView>> {
    let pieces = ["MCS_DATA".to_owned()]
        .into_iter()
        .chain((1..).map(|number| format!("MCS_DATA_{number}")));
    let data: String = pieces
        .map_while(|key| page.attributes.get(&key).cloned())
        .collect();
    let json = miniz_oxide::inflate::decompress_to_vec(&BASE64.decode(data)?);
    let json = json.map_err(|error| anyhow!("the page {} is damaged: {error}", page.id))?;
    let mut records = Vec::new();
    for service in serde_json::from_slice::<Vec<Value>>(&json)? {
        let (namespace, name) =
            split_key(service["name"].as_str().context("a service has no name")?)?;
        let placeholder = InstanceView {
            namespace: namespace.to_owned(),
            service: name.to_owned(),
            ..page.clone()
        };
        for set in elements(&service["sets"]) {
            for entry in elements(&set["addresses"]).iter().map(text) {
                let address = entry.split('=').next().unwrap_or_default().to_owned();
                let key = if address.contains(':') {
                    "AWS_INSTANCE_IPV6"
                } else {
                    "AWS_INSTANCE_IPV4"
                };
                let mut record = placeholder.clone();
                record.attributes.insert(key.to_owned(), address);
                records.extend(vec![record; elements(&set["ports"]).len().max(1)]);
            }
        }
        records.extend(elements(&service["sets"]).is_empty().then_some(placeholder));
    }
    Ok(records)
}

/// A cluster's instances in Cloud Map, its beacon aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// The mirror's instances.
    pub records: usize,
    pub pages: usize,
}

impl Footprint {
    pub fn of(cloud_map: &Simulator, cluster: &str) -> Self {
        let mut all = cloud_map.admin().all_instances();
        all.retain(|one| {
            one.attributes
                .get("CLUSTER_ID")
                .is_some_and(|id| id == cluster)
                && !one.attributes.contains_key("MCS_BEACON")
        });
        let pages = all.iter().filter(|one| holds_pages(&one.service)).count();
        Self {
            records: all.len() - pages,
            pages,
        }
    }

    /// Waits until the cluster has what this format stores, and no more: pages, and a mirror unless
    /// it is packed.
    pub async fn await_only(cloud_map: &Simulator, cluster: &str, format: Format) -> Result<()> {
        let what = format!("{cluster} to be stored in the format {}", format.name());
        Self::await_where(cloud_map, cluster, &what, |found| {
            found.pages > 0 && (found.records > 0) == (format == Format::Instances)
        })
        .await
    }

    /// Waits until the cluster has instances and no page, as without the change feed.
    pub async fn await_no_pages(cloud_map: &Simulator, cluster: &str) -> Result<()> {
        let what = format!("{cluster} to have instances and no page");
        Self::await_where(cloud_map, cluster, &what, |found| {
            found.records > 0 && found.pages == 0
        })
        .await
    }

    async fn await_where(
        cloud_map: &Simulator,
        cluster: &str,
        what: &str,
        holds: impl Fn(Self) -> bool,
    ) -> Result<()> {
        within(LONGEST_SWITCH, what, async || {
            let found = Self::of(cloud_map, cluster);
            ensure!(holds(found), "it has {found:?}");
            Ok(())
        })
        .await
    }
}
