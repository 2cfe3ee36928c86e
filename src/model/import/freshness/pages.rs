//! The same for pages, by their versions alone. An import records the versions that it reflects, and
//! a cluster's endpoints stay as they are until reads have reached those.

use std::collections::{BTreeMap, BTreeSet};

use super::{lacks_an_endpoint, max_stamp, shares_of};
use crate::api::marks;
use crate::model::format::pages::Versions;
use crate::model::import::objects::{Existing, ImportMetadata, ImportedSlice, Recorded};
use crate::model::import::plan::Step;
use crate::model::view::{PagesOf, View};
use crate::model::{ClusterId, Share};

fn pages_of<'a>(view: &'a View, cluster: &ClusterId) -> impl Iterator<Item = &'a PagesOf> + Clone {
    view.pages
        .iter()
        .filter(move |pages| pages.cluster == *cluster)
}

fn slices_of<'a>(
    existing: &'a Existing,
    cluster: &ClusterId,
) -> impl Iterator<Item = &'a ImportedSlice> {
    let slices = existing.all_slices().map(AsRef::as_ref);
    slices.filter(move |slice: &&ImportedSlice| slice.content.cluster.as_ref() == Some(cluster))
}

/// What slices record of the cluster's endpoints, if they come from pages.
pub(crate) fn written<'a>(view: &'a View, cluster: &ClusterId) -> Option<&'a Versions> {
    let all = pages_of(view, cluster).filter_map(|pages| pages.written.as_ref());
    all.max_by_key(|versions| versions.newest())
}

/// Whether versions decide about the cluster, and not the lag that instances are assumed to have.
pub(crate) fn is_paged(view: &View, existing: &Existing, cluster: &ClusterId) -> bool {
    written(view, cluster).is_some()
        || slices_of(existing, cluster).any(|slice| slice.pages.is_some())
}

/// The import's own record, of what no slice records.
pub(crate) fn annotation(existing: &Existing) -> Option<(String, String)> {
    let mut annotations = existing
        .import
        .iter()
        .flat_map(|import| &import.annotations);
    annotations.find(|(key, _)| key == marks::PAGES).cloned()
}

fn of_import(existing: &Existing) -> BTreeMap<ClusterId, Versions> {
    let (_, text) = annotation(existing).unwrap_or_default();
    let parse = |entry: &str| {
        let (cluster, versions) = entry.split_once(':')?;
        Some((cluster.parse().ok()?, Versions::parse(versions)?))
    };
    text.split(' ').filter_map(parse).collect()
}

/// Every version that the import's objects record, or are remembered to.
pub(crate) fn recorded(existing: &Existing) -> Recorded {
    let slices = existing.all_slices();
    let of_slices =
        slices.filter_map(|slice| slice.content.cluster.clone().zip(slice.pages.clone()));
    let remembered = existing.remembered.iter().cloned();
    of_slices
        .chain(of_import(existing))
        .chain(remembered)
        .collect()
}

/// The clusters of which `view` may be older than the import. `listed` are those that it has.
pub(crate) fn behind(
    view: &View,
    existing: &Existing,
    listed: &BTreeSet<ClusterId>,
) -> BTreeSet<ClusterId> {
    let recorded = recorded(existing);
    let is_behind = |cluster: &&ClusterId| {
        // A newer stamp does not show that every instance has landed. A matched announcement does.
        let is_announced = || shares_of(view, cluster).any(Share::is_announced);
        let instances_lag = || {
            slices_of(existing, cluster).any(|slice| {
                slice.pages.as_ref().is_some_and(|old| {
                    max_stamp(view, cluster) < Some(old.newest())
                        || !is_announced() && lacks_an_endpoint(view, cluster, slice)
                })
            })
        };
        let reaches = |pages: &PagesOf| {
            if pages.written.is_none() {
                // Instances that no beacon has gone back to may be a part of the service.
                return slices_of(existing, cluster).all(|slice| slice.pages.is_none());
            }
            let reaches = |old: &Versions| pages.known.reaches(old, pages.horizon);
            let mut of_instances =
                slices_of(existing, cluster).filter(|slice| slice.pages.is_none());
            (pages.known.of_spec() > 0 || !listed.contains(cluster))
                && recorded
                    .iter()
                    .all(|(of, old)| of != *cluster || reaches(old))
                && of_instances.all(|slice| reaches(&Versions::of(slice.stamp.max(1))))
        };
        let all = pages_of(view, cluster);
        let mut awaited = all.clone().filter(|pages| !pages.is_final).peekable();
        match all.count() {
            0 => view.pages_unknown && instances_lag(),
            _ => awaited.peek().is_some() && !awaited.any(reaches),
        }
    };
    listed
        .iter()
        .chain(recorded.iter().map(|(cluster, _)| cluster))
        .filter(is_behind)
        .cloned()
        .collect()
}

/// The import records the versions that no slice does: those that delete a slice, and those of a
/// change that leaves every slice as it is.
pub(crate) fn record_versions(mut steps: Vec<Step>, view: &View, existing: &Existing) -> Vec<Step> {
    let is_deleted = |slice: &&ImportedSlice| {
        let deletes =
            |step: &Step| matches!(step, Step::DeleteSlice { name, .. } if *name == slice.name);
        slice.pages.is_some() && steps.iter().any(deletes)
    };
    let old = of_import(existing);
    let mut new = old.clone();
    for slice in existing.all_slices().map(AsRef::as_ref).filter(is_deleted) {
        let cluster = slice.content.cluster.as_ref();
        new.extend(cluster.and_then(|id| Some((id.clone(), written(view, id)?.clone()))));
    }
    for pages in view.pages.iter().filter(|_| steps.is_empty()) {
        let cluster = &pages.cluster;
        let of_slices = slices_of(existing, cluster).filter_map(|slice| slice.pages.as_ref());
        let newest = of_slices.map(Versions::newest).max();
        let newest = newest.map(|newest| newest.max(old.get(cluster).map_or(0, Versions::newest)));
        let is_current =
            (old.get(cluster)).is_none_or(|old| pages.known.reaches(old, pages.horizon));
        let written = (pages.written.clone())
            .filter(|_| is_current && newest.is_some_and(|newest| newest < pages.changed));
        new.extend(written.map(|written| (cluster.clone(), written)));
    }
    let stays = !steps
        .iter()
        .any(|step| matches!(step, Step::DeleteImport { .. }));
    let import = existing.import.as_ref().filter(|_| new != old && stays);
    let Some((import, spec)) = import.and_then(|import| Some((import, import.spec.clone()?)))
    else {
        return steps;
    };
    new.retain(|cluster, _| view.pages_unknown || pages_of(view, cluster).next().is_some());
    if !matches!(steps.first(), Some(Step::PutImport { .. })) {
        let (old, metadata) = (Some(import.clone()), ImportMetadata::of(import));
        steps.insert(
            0,
            Step::PutImport {
                old,
                metadata,
                spec,
            },
        );
    }
    if let Some(Step::PutImport { metadata, .. }) = steps.first_mut() {
        let entries: Vec<_> = new
            .iter()
            .map(|(cluster, versions)| format!("{cluster}:{versions}"))
            .collect();
        metadata
            .annotations
            .insert(marks::PAGES.into(), entries.join(" "));
    }
    steps
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use super::super::tests::{slice, view};
    use super::*;
    use crate::model::fixtures::identity;
    use crate::model::import::objects::{ImportObject, Manager};

    fn at(version: &str) -> View {
        View {
            pages: vec![PagesOf {
                cluster: identity("a").cluster,
                known: Versions::parse(version).unwrap(),
                written: Versions::parse(version),
                changed: 0,
                horizon: 1000,
                is_final: false,
            }],
            ..view(0)
        }
    }

    fn is_behind(recorded: Option<&str>, known: Option<(&str, bool)>, pages_unknown: bool) -> bool {
        let (cluster, now) = (identity("a").cluster, Instant::now());
        let mut slice = slice(&[1], 8080, 9);
        slice.pages = recorded.and_then(Versions::parse);
        let existing = Existing {
            slices: vec![Arc::new(slice)],
            ..Existing::default()
        };
        let pages = known.map(|(known, is_final)| PagesOf {
            cluster: cluster.clone(),
            known: Versions::parse(known).unwrap(),
            written: Versions::parse(known),
            changed: 0,
            horizon: 1000,
            is_final,
        });
        let view = View {
            pages: Vec::from_iter(pages),
            pages_unknown,
            ..View::empty(now, now)
        };
        !behind(&view, &existing, &[cluster].into()).is_empty()
    }

    #[test]
    fn a_new_leader_waits_until_each_range_of_a_service_is_as_new_as_its_slices() {
        let spanning = Some("5,10.0.0.100=9");
        for (recorded, known, waits) in [
            (spanning, "5,10.0.0.100=9", false),
            (spanning, "12,10.0.0.100=8", true),
            // The spec's page has not come yet, or that of some endpoints.
            (spanning, "0,10.0.0.100=9", true),
            (spanning, "5,10.0.0.100=0", true),
            // The slices were made from instances.
            (None, "8", true),
            (None, "9", false),
            (Some("5000"), "9", false),
        ] {
            assert_eq!(
                is_behind(recorded, Some((known, false)), false),
                waits,
                "{recorded:?} {known}"
            );
        }
    }

    #[test]
    fn without_a_beacon_that_tells_newer_instances_must_have_every_endpoint_of_the_pages() {
        for (hosts, waits) in [(&[1, 2][..], false), (&[1, 3], true)] {
            let mut slice = slice(hosts, 8080, 9);
            slice.pages = Versions::parse("9");
            let existing = Existing {
                slices: vec![Arc::new(slice)],
                ..Existing::default()
            };
            let view = View {
                pages_unknown: true,
                ..view(10)
            };
            let behind = behind(&view, &existing, &[identity("a").cluster].into());
            assert_eq!(!behind.is_empty(), waits, "{hosts:?}");
        }
    }

    #[test]
    fn the_import_keeps_the_version_that_deletes_a_slice_so_that_a_new_leader_waits_for_it() {
        let with = |annotations, slices| Existing {
            import: Some(Arc::new(ImportObject {
                uid: "import".into(),
                manager: Manager::Us,
                deleting: false,
                labels: Vec::new(),
                annotations,
                spec: serde_json::from_str(r#"{"type": "Headless", "ports": []}"#).unwrap(),
                status: Default::default(),
            })),
            slices,
            ..Existing::default()
        };
        let mut slice = slice(&[1], 8080, 5);
        slice.pages = Versions::parse("5");
        let (name, uid) = (slice.name.clone(), slice.uid.clone());
        let before = with(Vec::new(), vec![Arc::new(slice)]);

        let steps = record_versions(vec![Step::DeleteSlice { name, uid }], &at("9"), &before);
        let [Step::PutImport { metadata, .. }, Step::DeleteSlice { .. }] = &steps[..] else {
            panic!("{steps:?}");
        };
        let after = with(Vec::from_iter(metadata.annotations.clone()), Vec::new());
        for (version, waits) in [("5", true), ("9", false)] {
            let behind = behind(&at(version), &after, &BTreeSet::new());
            assert_eq!(!behind.is_empty(), waits, "{version}");
        }
    }

    #[test]
    fn the_versions_of_a_deleted_import_are_still_awaited() {
        let mut slice = slice(&[1], 8080, 9);
        slice.pages = Versions::parse("9");
        let before = Existing {
            slices: vec![Arc::new(slice)],
            ..Existing::default()
        };
        let after = Existing {
            remembered: recorded(&before),
            ..Existing::default()
        };
        for (version, waits) in [("5", true), ("9", false)] {
            let behind = behind(&at(version), &after, &BTreeSet::new());
            assert_eq!(!behind.is_empty(), waits, "{version}");
        }
    }

    #[test]
    fn nobody_waits_for_a_stale_cluster_nor_for_minutes_for_one_without_a_trace() {
        assert!(!is_behind(Some("9"), Some(("8", true)), true));
        assert!(is_behind(Some("9"), None, true));
        assert!(!is_behind(Some("9"), None, false));
    }
}
