use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::model::fixtures::{identity, port, spec, target};
use crate::model::format::tests::fixtures::{instance, record};
use crate::model::format::{KnownInstances, Read, Snapshot};
use crate::model::import::objects::{ImportObject, Manager, SliceContent, SliceEndpoint};
use crate::model::view::{InstancesRead, PagesRead};
use crate::model::{ABSENCE_TIMEOUT, IpFamily, MAX_LAG, Version};

fn a() -> ClusterId {
    identity("a").cluster
}

/// Of the cluster `a`, whose hosts serve port 8080.
fn snapshot(hosts: &[u8], stamp: u64) -> Snapshot {
    let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
    let one = |host: &u8| {
        let record = record(&spec, 1, Some(target(*host, true)));
        instance(&writer, &host.to_string(), record, stamp)
    };
    let mut snapshot = Snapshot::default();
    let instances = (!hosts.is_empty()).then(|| (writer.source(), hosts.iter().map(one).collect()));
    snapshot.instances.extend(instances);
    snapshot
}

fn view_of(known: &KnownInstances, feed_is_new: bool) -> View {
    let mut view = View::new(Some(InstancesRead::of(known)), feed_is_new);
    view.shares.extend(known.shares());
    view
}

/// Reads have shown these instances for so long.
fn read_for(time: Duration, hosts: &[u8], stamp: u64) -> KnownInstances {
    let mut known = KnownInstances::of(&snapshot(hosts, stamp), Instant::now());
    known.last_read += time;
    known
}

fn polled(hosts: &[u8], stamp: u64) -> View {
    view_of(&read_for(Duration::ZERO, hosts, stamp), true)
}

fn pages(version: &str) -> PagesRead {
    PagesRead {
        cluster: a(),
        known: Versions::parse(version).unwrap(),
        written: Versions::parse(version).unwrap(),
        changed: 0,
        max_version: 1000,
        is_final: false,
    }
}

/// The service has been read too, and has no instances.
fn paged(pages: PagesRead) -> View {
    let mut view = polled(&[], 0);
    view.add_pages(pages);
    view
}

/// Made from instances.
fn slice(hosts: &[u8], number: u16, stamp: u64) -> ImportedSlice {
    let endpoint = |host: &u8| SliceEndpoint {
        endpoint: target(*host, true).endpoint,
        hint: None,
        withheld: None,
        pods: None,
    };
    ImportedSlice {
        name: format!("slice-{stamp}").into(),
        uid: "uid".into(),
        manager: Manager::Us,
        content: SliceContent {
            owner: "import".into(),
            service: "derived".into(),
            cluster: Some(a()),
            family: IpFamily::V4,
            headless: false,
            ports: vec![port("http", number)],
            endpoints: hosts.iter().map(endpoint).collect(),
            stale: false,
            per_cluster: false,
        },
        version: Version { stamp, pages: None },
        intact: true,
    }
}

fn slice_from_pages(hosts: &[u8], version: &str) -> ImportedSlice {
    let versions = Versions::parse(version).unwrap();
    let mut slice = slice(hosts, 8080, versions.newest());
    slice.version.pages = Some(versions);
    slice
}

fn import(annotations: Vec<(String, String)>, slices: Vec<ImportedSlice>) -> Existing {
    Existing {
        import: Some(Arc::new(ImportObject {
            declared: None,
            uid: "import".into(),
            manager: Manager::Us,
            deleting: false,
            labels: Vec::new(),
            annotations: annotations
                .into_iter()
                .map(|(key, text)| (key.into(), text.into()))
                .collect(),
            spec: serde_json::from_str(r#"{"type": "Headless", "ports": []}"#).unwrap(),
            status: Default::default(),
        })),
        slices: slices.into_iter().map(Arc::new).collect(),
        ..Existing::default()
    }
}

fn waits(view: &View, slice: ImportedSlice) -> Option<Awaited> {
    awaited(view, &import(Vec::new(), vec![slice]), &[a()].into()).remove(&a())
}

/// Whether pages of this version are too old for an import that no longer lists their cluster.
fn refuses(existing: &Existing, version: &str) -> bool {
    !awaited(&paged(pages(version)), existing, &BTreeSet::new()).is_empty()
}

fn deletions(existing: &Existing) -> Vec<Step> {
    let delete = |slice: &Arc<ImportedSlice>| Step::DeleteSlice {
        name: slice.name.clone(),
        uid: slice.uid.clone(),
    };
    existing.slices.iter().map(delete).collect()
}

/// The import, without slices, after the first of these steps.
fn after_first(steps: &[Step]) -> Existing {
    let Some(Step::PutImport { metadata, .. }) = steps.first() else {
        panic!("{steps:?}");
    };
    import(Vec::from_iter(metadata.annotations.clone()), Vec::new())
}

#[test]
fn an_unread_service_is_awaited() {
    let view = View::new(None, false);
    assert_eq!(waits(&view, slice(&[1], 8080, 20)), Some(Awaited::Service));
}

#[test]
fn first_reads_of_instances_are_awaited_where_they_may_lack_a_write() {
    for (hosts, stamp, slice, may_lack) in [
        (&[1, 2][..], 20, slice(&[1, 2], 8080, 20), false),
        (&[1, 2], 20, slice(&[1, 2], 8080, 21), true),
        (&[], 0, slice(&[1], 8080, 0), true),
        // An earlier write may have landed later.
        (&[1, 2], 20, slice(&[1, 2, 3], 8080, 20), true),
        (&[1, 2], 20, slice(&[1], 9090, 20), true),
        (&[1, 2], 21, slice(&[1, 2, 3], 8080, 20), false),
        (&[1, 2], 0, slice(&[1, 2, 3], 8080, 0), false),
    ] {
        let expected = may_lack.then_some(Awaited::Service);
        assert_eq!(
            waits(&polled(hosts, stamp), slice.clone()),
            expected,
            "{stamp} {slice:?}"
        );
        assert_eq!(
            waits(&view_of(&read_for(MAX_LAG, hosts, stamp), true), slice),
            None
        );
    }
}

#[test]
fn reads_that_saw_the_removal_lack_no_write() {
    let mut known = read_for(Duration::ZERO, &[1, 2, 3], 20);
    known.take_in(&Read {
        snapshot: &snapshot(&[1, 2], 20),
        namespace_missing: false,
        began: known.first_read,
        now: known.first_read,
        own: None,
        removing: &["3".into()].into(),
    });
    assert_eq!(
        waits(&view_of(&known, true), slice(&[1, 2, 3], 8080, 20)),
        None
    );
}

#[test]
fn a_new_leader_waits_until_each_range_of_a_service_is_as_new_as_its_slices() {
    let spanning = || slice_from_pages(&[1], "5,10.0.0.100=9");
    for (slice, known, is_behind) in [
        (spanning(), "5,10.0.0.100=9", false),
        (spanning(), "12,10.0.0.100=8", true),
        // The spec's page has not come yet, or that of some endpoints.
        (spanning(), "0,10.0.0.100=9", true),
        (spanning(), "5,10.0.0.100=0", true),
        (slice(&[1], 8080, 9), "8", true),
        (slice(&[1], 8080, 9), "9", false),
        // No clock has reached it.
        (slice_from_pages(&[1], "5000"), "9", false),
    ] {
        let expected = is_behind.then_some(Awaited::Feed);
        assert_eq!(waits(&paged(pages(known)), slice), expected, "{known}");
    }
}

#[test]
fn pages_take_nothing_that_came_from_instances_before_those_are_read() {
    let mut view = View::new(None, true);
    view.add_pages(pages("9"));
    assert_eq!(waits(&view, slice(&[1], 8080, 0)), Some(Awaited::Service));
    assert_eq!(waits(&view, slice_from_pages(&[1], "9")), None);
}

#[test]
fn of_two_clusters_with_one_id_the_one_that_holds_it_must_reach_the_slices() {
    for (of_new, expected) in [("9", None), ("8", Some(Awaited::Feed))] {
        let mut view = paged(pages(of_new));
        for other in ["3", "12"] {
            view.add_pages(PagesRead {
                is_final: true,
                ..pages(other)
            });
        }
        assert_eq!(waits(&view, slice_from_pages(&[1], "9")), expected);
    }
}

#[test]
fn after_a_switch_instances_replace_pages_once_they_have_caught_up_or_cannot_lag() {
    for (hosts, stamp, time, is_awaited) in [
        (&[1, 2][..], 10, Duration::ZERO, false),
        (&[1, 2], 8, Duration::ZERO, true),
        (&[1], 10, MAX_LAG, true),
        (&[], 0, MAX_LAG, true),
        (&[1], 8, ABSENCE_TIMEOUT, false),
    ] {
        let known = read_for(time, hosts, stamp);
        let after_switch = |at| {
            let mut view = view_of(&known, true);
            view.switch_to_instances(&a(), Some(at));
            waits(&view, slice_from_pages(&[1, 2], "9")).is_some()
        };
        assert_eq!(
            after_switch(known.first_read),
            is_awaited,
            "{hosts:?} {stamp}"
        );
        assert!(after_switch(known.last_read + Duration::from_secs(1)));
    }
}

#[test]
fn a_mirror_does_not_soon_replace_pages_whose_beacon_may_be_unread() {
    let imported = || slice_from_pages(&[1], "9");
    assert_eq!(waits(&polled(&[1], 10), imported()), Some(Awaited::Service));
    let later = view_of(&read_for(ABSENCE_TIMEOUT, &[1], 10), true);
    assert_eq!(waits(&later, imported()), None);
}

#[test]
fn nobody_waits_for_final_pages_nor_for_ever_for_a_cluster_without_a_trace() {
    let imported = || slice_from_pages(&[1], "9");
    let stale = PagesRead {
        is_final: true,
        ..pages("8")
    };
    assert_eq!(waits(&paged(stale), imported()), None);
    let nothing = read_for(ABSENCE_TIMEOUT, &[], 0);
    assert_eq!(
        waits(&view_of(&nothing, true), imported()),
        Some(Awaited::Feed)
    );
    assert_eq!(waits(&view_of(&nothing, false), imported()), None);
}

#[test]
fn the_import_keeps_the_version_that_deletes_a_slice_so_that_a_new_leader_waits_for_it() {
    let before = import(Vec::new(), vec![slice_from_pages(&[1], "5")]);
    let steps = record_versions(deletions(&before), &paged(pages("9")), &before);
    assert_eq!(steps[1..], deletions(&before));
    let after = after_first(&steps);
    assert!(refuses(&after, "8") && !refuses(&after, "9"));
}

#[test]
fn an_old_page_does_not_bring_back_what_instances_have_withdrawn() {
    let slices = vec![slice(&[1], 8080, 20), slice(&[2], 9090, 10)];
    let before = import(Vec::new(), slices);
    let after = after_first(&record_versions(
        deletions(&before),
        &polled(&[], 0),
        &before,
    ));
    assert!(refuses(&after, "20") && !refuses(&after, "21"));
}

#[test]
fn a_deletion_by_instances_is_as_new_as_their_newest_stamp() {
    let before = import(Vec::new(), vec![slice_from_pages(&[1], "10")]);
    let steps = record_versions(deletions(&before), &polled(&[2], 30), &before);
    let after = after_first(&steps);
    assert!(refuses(&after, "30") && !refuses(&after, "31"));
}

#[test]
fn nothing_is_recorded_of_a_cluster_that_has_no_pages() {
    let no_pages = view_of(&read_for(MAX_LAG, &[], 0), false);
    for (view, stamp) in [(no_pages, 20), (polled(&[], 0), 0)] {
        let before = import(Vec::new(), vec![slice(&[1], 8080, stamp)]);
        assert_eq!(
            record_versions(deletions(&before), &view, &before),
            deletions(&before)
        );
    }
}

#[test]
fn a_change_that_leaves_the_slices_as_they_are_is_recorded_once() {
    let at = |changed| {
        paged(PagesRead {
            changed,
            ..pages("9")
        })
    };
    let before = import(Vec::new(), vec![slice_from_pages(&[1], "5")]);
    assert_eq!(record_versions(Vec::new(), &at(5), &before), []);
    let mut after = after_first(&record_versions(Vec::new(), &at(7), &before));
    after.slices = before.slices;
    assert!(refuses(&after, "6"));
    assert_eq!(record_versions(Vec::new(), &at(7), &after), []);
}

#[test]
fn the_versions_of_a_deleted_import_are_still_awaited() {
    let before = import(Vec::new(), vec![slice_from_pages(&[1], "9")]);
    let after = Existing {
        remembered: recorded(&before),
        ..Existing::default()
    };
    assert!(refuses(&after, "5") && !refuses(&after, "9"));
}

#[test]
fn a_duplicates_final_pages_do_not_let_older_instances_through() {
    let mut view = polled(&[1], 10);
    view.add_pages(PagesRead {
        is_final: true,
        ..pages("5")
    });
    assert_eq!(
        waits(&view, slice_from_pages(&[1, 2], "20")),
        Some(Awaited::Service)
    );
}
