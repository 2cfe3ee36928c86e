//! Where a clusterset's services live in Cloud Map.

use std::fmt;
use std::sync::Arc;

use super::names::short_hash;
use super::{ClustersetId, ServiceKey, Source, Writer, is_dns_label};

const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";
const PAGES_PREFIX: &str = "_pages.";
/// Marks a Cloud Map namespace as ours, and starts the description of a service of ours.
pub(crate) const NAMESPACE_DESCRIPTION: &str = "Managed by cloudmap-mcs";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A Cloud Map namespace for each Kubernetes namespace, as the AWS controller has it.
    PerNamespace,
    Single(Arc<str>),
}

/// The names of a Cloud Map service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub namespace: Arc<str>,
    pub service: Arc<str>,
}

impl Layout {
    pub fn locate(&self, key: &ServiceKey) -> Location {
        match self {
            Self::PerNamespace => Location {
                namespace: key.namespace().into(),
                service: key.name().into(),
            },
            Self::Single(namespace) => Location {
                namespace: namespace.clone(),
                service: format!("{}.{}", key.name(), key.namespace()).into(),
            },
        }
    }

    pub fn key_at(&self, location: &Location) -> Option<ServiceKey> {
        match self {
            Self::PerNamespace => ServiceKey::new(&location.namespace, &location.service),
            Self::Single(namespace) if *namespace == location.namespace => {
                let (name, namespace) = location.service.split_once('.')?;
                ServiceKey::new(namespace, name)
            }
            Self::Single(_) => None,
        }
    }

    /// Whether a Cloud Map namespace of this name can hold exported services.
    pub fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::PerNamespace => is_dns_label(namespace),
            Self::Single(name) => **name == *namespace,
        }
    }

    pub fn feed(&self, clusterset: &ClustersetId) -> Location {
        let id = clusterset.as_str();
        let label = if is_dns_label(id) {
            id.to_owned()
        } else {
            format!("_{}", short_hash([id]))
        };
        match self {
            Self::PerNamespace => Location {
                namespace: FEED_NAMESPACE.into(),
                service: label.into(),
            },
            // No Kubernetes name has an underscore, so no export can land here.
            Self::Single(namespace) => Location {
                namespace: namespace.clone(),
                service: format!("_feed.{label}").into(),
            },
        }
    }

    /// The id of another clusterset, or its hash, if that has its feed at the location.
    pub(crate) fn other_feed_at<'a>(
        &self,
        own: &ClustersetId,
        location: &'a Location,
    ) -> Option<&'a str> {
        let feed = self.feed(own);
        let label = match self {
            _ if location.namespace != feed.namespace || *location == feed => None,
            Self::PerNamespace => Some(&*location.service),
            Self::Single(_) => location.service.strip_prefix("_feed."),
        };
        label.filter(|label| !label.starts_with(PAGES_PREFIX))
    }

    /// Where a cluster's pages are. No release takes a name with an underscore for an export's.
    pub fn pages(&self, clusterset: &ClustersetId, source: &Source) -> Location {
        let uid = match &source.writer {
            Writer::Uid(uid) => uid,
            Writer::AwsController | Writer::Unknown => "",
        };
        let hash = short_hash([clusterset.as_str(), source.cluster.as_str(), uid]);
        Location {
            namespace: self.feed(clusterset).namespace,
            service: format!("{PAGES_PREFIX}{hash}").into(),
        }
    }

    /// Whether it is where some cluster has its pages, of this clusterset or of another.
    pub(crate) fn holds_pages(&self, clusterset: &ClustersetId, location: &Location) -> bool {
        location.namespace == self.feed(clusterset).namespace
            && location.service.starts_with(PAGES_PREFIX)
    }
}

impl Location {
    /// Whether it is a feed or holds pages. No export has such a name.
    pub(crate) fn is_reserved(&self) -> bool {
        &*self.namespace == FEED_NAMESPACE || self.service.starts_with('_')
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PerNamespace => f.write_str("per-namespace"),
            Self::Single(namespace) => write!(f, "single:{namespace}"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.service)
    }
}

/// A listing does not say which namespace a service is in, so our descriptions do.
pub(crate) fn describe_service(namespace: &str, namespace_id: &str) -> String {
    format!("{NAMESPACE_DESCRIPTION} in namespace {namespace} ({namespace_id})")
}

/// The id of the namespace, if the description is one of ours.
pub(crate) fn described_namespace(description: &str) -> Option<&str> {
    let (_, id) = description
        .strip_prefix(NAMESPACE_DESCRIPTION)?
        .rsplit_once(" (")?;
    id.strip_suffix(')')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_both_layouts_and_never_meet_the_feed() {
        let key = ServiceKey::new(&"n".repeat(63), &"s".repeat(63)).unwrap();
        for layout in [Layout::PerNamespace, Layout::Single("mesh".into())] {
            let location = layout.locate(&key);
            assert!(location.service.len() <= 127);
            assert_eq!(layout.key_at(&location), Some(key.clone()));
            for id in ["prod", "web.demo", "A/B"] {
                assert_eq!(layout.key_at(&layout.feed(&id.parse().unwrap())), None);
            }
        }
    }

    #[test]
    fn only_our_descriptions_name_a_namespace() {
        assert_eq!(
            described_namespace(&describe_service("demo", "ns-1")),
            Some("ns-1")
        );
        assert_eq!(described_namespace("Orders (ns-1)"), None);
    }
}
