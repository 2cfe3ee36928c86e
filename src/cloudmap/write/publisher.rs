//! Takes each export to the pages and to the mirror, and reports its progress.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{Instrument, info_span};

use super::handover::Handover;
use super::mirror::{Mirror, Wish};
use super::pages::OwnPages;
use crate::cloudmap::read::{Context, Lister};
use crate::model::export::handover::{Mirrored, Stage};
use crate::model::export::{Claim, Earlier, Mirroring, Paging, Progress, Published};
use crate::model::{LocalExport, ServiceKey};

pub(crate) struct Publisher {
    context: Arc<Context>,
    pub pages: Arc<OwnPages>,
    pub mirror: Arc<Mirror>,
    handover: Handover,
}

impl Publisher {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let pages = Arc::new(OwnPages::new(context.clone()));
        let mirror = Arc::new(Mirror::new(context.clone(), pages.clone()));
        Self {
            handover: Handover::new(context.clone(), pages.clone(), mirror.clone()),
            context,
            pages,
            mirror,
        }
    }

    /// Whether the export is to have instances.
    pub(crate) fn is_mirrored(&self, key: &ServiceKey, export: &LocalExport) -> bool {
        match self.handover.mirrored() {
            Mirrored::All => true,
            Mirrored::Existing => export.needs_instances || self.mirror.has(key),
            Mirrored::Requested => export.needs_instances,
        }
    }

    /// `None` withdraws the export.
    pub(crate) fn publish(
        &self,
        key: &ServiceKey,
        mut wanted: Option<LocalExport>,
        earlier: Earlier,
    ) -> Published {
        let paging = self.pages.set(key, wanted.as_ref());
        // Each instance has the spec, and only clusters that poll have a use for this part.
        if let (Some(export), Paging::Complete(_)) = (&mut wanted, &paging)
            && export.spec.mostly_unready
            && self.context.settings.change_feed
        {
            Arc::make_mut(&mut export.spec).mostly_unready = false;
        }
        let is_withdrawn = wanted.is_none();
        let is_asked = wanted.as_ref().is_some_and(|export| export.needs_instances);
        let outdated_from = (self.pages.outdated_from(key)).or(self.handover.beaconless_from());
        let wish = Wish {
            export: wanted.filter(|export| self.is_mirrored(key, export)),
            earlier,
            least_stamp: outdated_from.filter(|from| *from <= self.context.stamps.peek()),
        };
        let is_mirrored = wish.export.is_some();
        let mirror = match self.context.feed.claim() {
            // Another cluster may have our id.
            Claim::Unknown => Mirroring::On(self.mirror.unread(key)),
            _ => self.mirror.set(key, wish),
        };
        let needs_mirror = is_withdrawn || is_asked || self.handover.has_mirror_readers();
        let mirror = match mirror {
            _ if !is_mirrored && !is_withdrawn => Mirroring::Off,
            Mirroring::On(Progress::Done)
                if is_withdrawn && self.handover.mirrored() != Mirrored::All =>
            {
                Mirroring::Off
            }
            mirror => mirror,
        };
        Published::new(paging, mirror, needs_mirror)
    }

    /// Takes the beacon away, and then the pages.
    pub(crate) async fn leave(&self) {
        self.handover.leave();
        self.context.announcer.remove().await;
    }

    pub(crate) async fn pages_removed(&self) {
        while !matches!(self.pages.stage(), Stage::NoPages | Stage::Unknown) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self, lister: &Lister) {
        tokio::join!(
            biased;
            self.handover.run().instrument(info_span!("handover")),
            self.pages.run().instrument(info_span!("pages")),
            self.mirror.run(lister).instrument(info_span!("mirror")),
        );
    }
}
