//! What a goal is made from, besides the objects that exist.

use std::time::Instant;

use crate::api::marks;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::metadata::OwnMetadata;
use crate::model::import::routes::Route;
use crate::model::import::steer::{History, Policies, Steering, Viewpoint, steer};
use crate::model::view::View;
use crate::model::{ClusterId, LocalExport, Origin, Source, ZoneMap};

/// What is known of one service, apart from the import's own objects.
pub(crate) struct ImportInputs<'a> {
    pub cluster: &'a ClusterId,
    /// What this cluster exports. It replaces our instances, so it stays current without Cloud Map.
    pub local: Option<&'a LocalExport>,
    /// The sources in Cloud Map that are this cluster's.
    pub own_sources: &'a [Source],
    /// Another cluster has our id, so `local` is not in Cloud Map. It still serves this cluster.
    pub id_is_taken: bool,
    pub view: Option<&'a View>,
    /// There is no view because reads have failed, and not because none has been made yet.
    pub reads_failing: bool,
    /// Absent where nothing is written.
    pub origin: Option<&'a Origin>,
    /// Why the import must not follow Cloud Map: it came from another origin.
    pub frozen: Option<String>,
}

/// How this importer chooses among endpoints.
pub(crate) struct Policy<'a> {
    pub viewpoint: Viewpoint<'a>,
    pub zones: &'a ZoneMap,
    pub history: &'a History,
    pub now: Instant,
}

impl Policy<'_> {
    /// Also records in `metadata` what the next leader needs. `kept` are the policies of unread clusters.
    pub(super) fn steer<'a>(
        &self,
        (shape, exports): (&'a Shape, &'a [Export]),
        kept: Policies,
        metadata: &mut OwnMetadata,
    ) -> (Vec<Route<'a>>, Steering) {
        let (routes, steering) = steer(shape, exports, &self.viewpoint, self.history, self.now);
        metadata.annotate(marks::FALLBACK, steering.history.record());
        metadata.annotate(marks::POLICIES, kept.record((shape, exports, &routes)));
        (routes, steering)
    }
}
