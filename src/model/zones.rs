use std::sync::Arc;

use super::Endpoint;

/// Zone names and the ids that they stand for in this cluster's account.
#[derive(Clone, Debug, Default)]
pub(crate) struct ZoneMap(Vec<(Arc<str>, Arc<str>)>);

impl ZoneMap {
    pub(crate) fn new(pairs: &[(String, String)]) -> Self {
        Self(
            pairs
                .iter()
                .map(|(name, id)| (name.as_str().into(), id.as_str().into()))
                .collect(),
        )
    }

    pub(crate) fn id_of(&self, zone: &str) -> Option<Arc<str>> {
        self.0
            .iter()
            .find(|(name, _)| **name == *zone)
            .map(|(_, id)| id.clone())
    }

    /// An endpoint's zone as our nodes call it. A zone that we have no name for keeps its id, since
    /// the exporter's name for it may mean another zone here.
    pub(crate) fn local_name(&self, endpoint: &Endpoint) -> Option<Arc<str>> {
        self.name_of(endpoint.place.zone_id.as_ref())
            .or_else(|| endpoint.place.zone.clone())
    }

    /// The same for the zone that the endpoint is hinted for.
    pub(crate) fn local_hint(&self, endpoint: &Endpoint) -> Option<Arc<str>> {
        let hint = endpoint.place.hint.as_ref()?;
        self.name_of(hint.id.as_ref())
            .or_else(|| Some(hint.name.clone()))
    }

    fn name_of(&self, id: Option<&Arc<str>>) -> Option<Arc<str>> {
        let id = id.filter(|_| !self.0.is_empty())?;
        let known = self.0.iter().find(|(_, known)| known == id);
        Some(known.map_or(id, |(name, _)| name).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::endpoint;

    #[test]
    fn a_zone_id_decides_the_local_name() {
        let zones = ZoneMap::new(&[("us-west-2b".into(), "usw2-az1".into())]);
        let remote = |id: Option<&str>| {
            let mut remote = endpoint("10.0.0.1", true);
            remote.change_place(|place| {
                (place.zone, place.zone_id) = (Some("us-west-2a".into()), id.map(Into::into))
            });
            remote
        };
        assert_eq!(
            zones.local_name(&remote(Some("usw2-az1"))).as_deref(),
            Some("us-west-2b")
        );
        assert_eq!(
            zones.local_name(&remote(Some("usw2-az2"))).as_deref(),
            Some("usw2-az2")
        );
        assert_eq!(
            zones.local_name(&remote(None)).as_deref(),
            Some("us-west-2a")
        );
        assert_eq!(
            ZoneMap::default()
                .local_name(&remote(Some("usw2-az1")))
                .as_deref(),
            Some("us-west-2a")
        );
    }
}
