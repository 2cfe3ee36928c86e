//! Which imports and exports are frozen, since the controller looks elsewhere than before.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tracing::warn;

use crate::cloudmap::CloudMap;
use crate::cluster::Caches;
use crate::model::{ClusterId, Origin, ServiceKey};

pub(crate) struct Moves {
    /// Whether the imports from each earlier origin may go.
    may_go: Mutex<BTreeMap<String, bool>>,
}

impl Moves {
    /// `confirmed` is `--confirm-move-from`.
    pub(crate) fn new(confirmed: &[String]) -> Self {
        let may_go = confirmed.iter().map(|origin| (origin.clone(), true));
        Self {
            may_go: Mutex::new(may_go.collect()),
        }
    }

    /// Why the service must stay as it is.
    pub(super) fn frozen(
        &self,
        key: &ServiceKey,
        caches: &Caches,
        here: &CloudMap,
    ) -> Option<String> {
        let (import, place) = (caches.import.imports.get(key)?, here.origin(key));
        let recorded = import.origin().filter(|old| place.differs_from(old))?;
        let mut may_go = self.may_go.lock();
        let decide = || was_alone(recorded, &here.identity().cluster, caches);
        let may_go = *may_go.entry(recorded.into()).or_insert_with(decide);
        (!may_go).then(|| place.explain(recorded))
    }
}

/// Where no import has anything of another cluster, there is nothing to protect.
fn was_alone(recorded: &str, own: &ClusterId, caches: &Caches) -> bool {
    let imports = caches.import.imports.all();
    let mut imports = imports
        .iter()
        .filter(|(_, one)| one.origin() == Some(recorded));
    let is_alone = imports.all(|(key, import)| {
        let slices = caches.import.slices.of_service(key);
        let sources = slices.iter().filter_map(|one| one.content.cluster.clone());
        import.clusters().chain(sources).all(|id| id == *own)
    });
    if let Some(origin) = Origin::parse(recorded).filter(|_| is_alone) {
        warn!(
            "nothing of another cluster was imported, so no import is frozen. {}",
            origin.how_to_prune(own)
        );
    }
    is_alone
}
