//! Removes a cluster's pages. A missing page tells a reader nothing, so an empty one over all keys
//! comes first, and goes last.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::remover::Remover;
use super::report::{Item, Kind, PruneReport};
use crate::cloudmap::Error;
use crate::diagnose::feed::unix_millis;
use crate::diagnose::output::{progress, roughly};
use crate::diagnose::pages::ClusterPages;
use crate::model::format::RawInstance;
use crate::model::format::pages::{Group, PAGES_IN_A_REPLY, Page};
use crate::model::{ClustersetId, Identity, Writer, printable};

/// Importers poll the pages of a cluster whose beacon has stopped, by default every 6 s.
const READER_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct PageRemoval<'a> {
    pub all: Vec<ClusterPages>,
    pub clusterset: &'a ClustersetId,
}

/// The ids that get an empty page, and the others. Of many pages, a reader polls one group at a time,
/// so each group needs one. They replace pages, and so need no room in the quota.
fn split(pages: &ClusterPages) -> (&[String], &[String]) {
    let announced = pages.index.as_ref().map_or(0, |index| index.pages);
    let is_large = announced.max(pages.ids.len()) > PAGES_IN_A_REPLY;
    let count = if is_large { Group::all().count() } else { 1 };
    pages.ids.split_at(count.min(pages.ids.len()))
}

/// The writer of the pages, and a version above all that it wrote or announced.
fn successor(
    pages: &ClusterPages,
    clusterset: &ClustersetId,
    clock: u64,
) -> Option<(Identity, u64)> {
    let source = pages.source.as_ref()?;
    let Writer::Uid(uid) = &source.writer else {
        return None;
    };
    let identity = Identity {
        cluster: source.cluster.clone(),
        clusterset: clusterset.clone(),
        uid: uid.clone(),
    };
    let written = pages.stored.instances().map(|page| page.stamp);
    let announced = pages.index.iter().map(|index| index.as_of);
    let version = written
        .chain(announced)
        .fold(clock, u64::max)
        .saturating_add(1);
    Some((identity, version))
}

impl PageRemoval<'_> {
    fn written(&self) -> Vec<&ClusterPages> {
        self.all
            .iter()
            .filter(|pages| !pages.ids.is_empty())
            .collect()
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        let item = |kind, pages: &ClusterPages, ids: &[String]| Item {
            kind,
            name: printable(&pages.location.to_string()),
            instances: ids.iter().map(|id| printable(id)).collect(),
            removed: false,
        };
        let pages = self
            .written()
            .into_iter()
            .map(move |pages| item(Kind::Pages, pages, &pages.ids));
        pages.chain(
            self.all
                .iter()
                .map(move |pages| item(Kind::Service, pages, &[])),
        )
    }

    async fn put_empty(&self, pages: &ClusterPages, remover: &Remover<'_>) -> Result<()> {
        let Some((identity, version)) = successor(pages, self.clusterset, unix_millis()) else {
            return Ok(());
        };
        let puts = split(pages).0.iter().zip(Group::all()).map(|(id, group)| {
            let page = RawInstance {
                id: id.clone(),
                attributes: Page::empty().in_group(group).encode(&identity, version),
            };
            remover.put_page(&pages.location, page, group, version)
        });
        try_join_all(puts).await.map(drop)
    }

    /// Tells readers that the cluster exports nothing, and removes every page that does not say so.
    pub(crate) async fn withdraw(&self, remover: &Remover<'_>, report: &mut PruneReport) {
        let denied = std::cell::OnceCell::new();
        let withdraw = async |pages: &&ClusterPages| -> Result<()> {
            if let Err(error) = self.put_empty(pages, remover).await {
                let refusal = error.downcast_ref::<Error>();
                if !refusal.is_some_and(Error::is_permission_denied) {
                    return Err(error);
                }
                denied.get_or_init(|| ());
            }
            remover.pages(&pages.location, split(pages).1).await
        };
        let outcomes = remover
            .each("Emptying the pages", &self.written(), withdraw)
            .await;
        report
            .errors
            .extend(outcomes.into_iter().filter_map(Result::err));
        report.notes.extend(denied.get().map(|()| {
            "IAM denies servicediscovery:RegisterInstance, so no empty page could be written, and other clusters keep \
             the endpoints for up to 4 minutes. The policy config/iam/prune.json allows it."
                .to_owned()
        }));
    }

    /// Gives readers time to see the empty pages, and removes those and their services.
    pub(crate) async fn finish(&self, remover: &Remover<'_>, report: &mut PruneReport) {
        let written = self.written();
        if !written.is_empty() {
            progress(&format!(
                "Waiting {} for other clusters to read the empty page",
                roughly(READER_WAIT)
            ));
            sleep(READER_WAIT).await;
            remover.note_progress();
        }
        let last =
            async |pages: &&ClusterPages| remover.pages(&pages.location, split(pages).0).await;
        report.record_outcomes(
            Kind::Pages,
            remover
                .each("Removing the empty page", &written, last)
                .await,
        );
        if report.errors.is_empty() {
            let delete = async |pages: &ClusterPages| remover.service(&pages.location).await;
            report.record_outcomes(
                Kind::Service,
                remover
                    .each("Deleting the pages' service", &self.all, delete)
                    .await,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::feed::Feed;
    use crate::diagnose::fixtures::{NOW, clusterset, identity};
    use crate::model::Layout;
    use crate::model::format::pages::PageIndex;

    fn stored(versions: impl IntoIterator<Item = u64>) -> ClusterPages {
        let (writer, layout) = (identity("a", "u"), Layout::PerNamespace);
        let page = |version| RawInstance {
            id: format!("page-{version}"),
            attributes: Page::empty().encode(&writer, version),
        };
        let raw = Vec::from_iter(versions.into_iter().map(page));
        let location = layout.pages(&clusterset(), &writer.source());
        ClusterPages::decode(location, &raw, &Feed::default(), (&layout, &clusterset()))
    }

    #[test]
    fn the_empty_page_is_newer_than_every_page_the_beacon_and_the_clock() {
        let version = |pages: &ClusterPages| successor(pages, &clusterset(), NOW).unwrap().1;
        assert_eq!(version(&stored([5])), NOW + 1);
        let mut pages = stored([5, NOW + 7]);
        assert_eq!(version(&pages), NOW + 8);
        let mut index = PageIndex::default();
        index.as_of = NOW + 20;
        pages.index = Some(index);
        assert_eq!(version(&pages), NOW + 21);
    }

    #[test]
    fn every_group_gets_an_empty_page_where_readers_go_by_group() {
        for (count, emptied) in [(1, 1), (40, 1), (41, 32)] {
            let pages = stored(1..=count);
            let (first, rest) = split(&pages);
            assert_eq!(
                (first.len(), rest.len()),
                (emptied, count as usize - emptied)
            );
        }
    }
}
