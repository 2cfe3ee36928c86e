//! This cluster's identity, from flags or from ClusterProperty objects.

use std::str::FromStr;

use kube_runtime::watcher::Config;
use tracing::warn;

use super::api_server::all_custom;
use super::projections::{NamespaceObject, PropertyValue};
use super::watch::watch;
use super::{ApiServer, Store};
use crate::api::{CLUSTER_ID_PROPERTY, CLUSTERSET_ID_PROPERTY, ClusterProperty};
use crate::model::{ClusterId, ClustersetId, Identity, InvalidName, printable};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unidentified {
    #[error(
        "the cluster's identity is missing. Create the ClusterProperty {property}, or pass {flag}"
    )]
    Missing {
        property: &'static str,
        flag: &'static str,
    },
    #[error(
        "the ClusterProperty {property} has the value \"{value}\", but {why}. Correct it, or pass {flag}"
    )]
    Invalid {
        property: &'static str,
        flag: &'static str,
        value: String,
        why: InvalidName,
    },
    #[error("the namespace kube-system, whose UID identifies the cluster, does not exist yet")]
    NoSystemNamespace,
}

pub(crate) struct IdentitySource {
    cluster: Option<ClusterId>,
    clusterset: Option<ClustersetId>,
    pub properties: Store<PropertyValue>,
}

impl IdentitySource {
    /// What is given here overrides its property.
    pub(crate) fn new(cluster: Option<ClusterId>, clusterset: Option<ClustersetId>) -> Self {
        Self {
            cluster,
            clusterset,
            properties: Store::default(),
        }
    }

    fn needs_properties(&self) -> bool {
        self.cluster.is_none() || self.clusterset.is_none()
    }

    /// Keeps the properties current, if they are needed at all.
    pub(crate) async fn run(&self, api: &ApiServer) {
        if self.needs_properties() {
            let (properties, all) = (all_custom::<ClusterProperty>, Config::default());
            watch(api, "ClusterProperty", properties, all, &[&self.properties]).await;
        }
    }

    pub(crate) fn cluster(&self) -> Result<ClusterId, Unidentified> {
        self.resolve(&self.cluster, CLUSTER_ID_PROPERTY, "--cluster-id")
    }

    pub(crate) fn clusterset(&self) -> Result<ClustersetId, Unidentified> {
        self.resolve(&self.clusterset, CLUSTERSET_ID_PROPERTY, "--clusterset-id")
    }

    fn resolve<Id: Clone + FromStr<Err = InvalidName>>(
        &self,
        given: &Option<Id>,
        property: &'static str,
        flag: &'static str,
    ) -> Result<Id, Unidentified> {
        if let Some(given) = given {
            return Ok(given.clone());
        }
        let value = self
            .properties
            .named(property)
            .ok_or(Unidentified::Missing { property, flag })?;
        value.0.parse().map_err(|why| Unidentified::Invalid {
            property,
            flag,
            value: printable(&value.0),
            why,
        })
    }

    fn current(&self, namespaces: &Store<NamespaceObject>) -> Result<Identity, Unidentified> {
        let (cluster, clusterset) = (self.cluster()?, self.clusterset()?);
        let system = namespaces
            .named("kube-system")
            .ok_or(Unidentified::NoSystemNamespace)?;
        Ok(Identity {
            cluster,
            clusterset,
            uid: system.uid.clone(),
        })
    }

    /// Waits for an identity other than `known`. One that goes missing or bad is no change.
    pub(crate) async fn next(
        &self,
        known: Option<&Identity>,
        namespaces: &Store<NamespaceObject>,
    ) -> Identity {
        if self.needs_properties() {
            self.properties.synced().await;
        }
        namespaces.synced().await;
        let mut logged = None;
        loop {
            let (property_changed, namespace_changed) =
                (self.properties.changed(), namespaces.changed());
            match self.current(namespaces) {
                Ok(identity) if Some(&identity) != known => return identity,
                Ok(_) => logged = None,
                Err(why) if logged.as_ref() == Some(&why) => {}
                Err(why) => {
                    match known {
                        Some(known) => {
                            warn!("{why}. Until then this cluster stays \"{}\"", known.cluster)
                        }
                        None => warn!("waiting: {why}"),
                    }
                    logged = Some(why);
                }
            }
            tokio::select! {
                biased;
                () = property_changed => {}
                () = namespace_changed => {}
            }
        }
    }
}
