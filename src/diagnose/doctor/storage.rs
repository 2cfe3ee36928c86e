//! Judges how the clusterset is stored: quotas, cost, the pages and this cluster's mirror.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use crate::config::flags::CloudMapFlags;
use crate::diagnose::context::Site;
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::read::Clusterset;
use crate::diagnose::settings::ControllerSettings;
use crate::model::format::MAX_INSTANCES;
use crate::model::format::attributes::Flaw;
use crate::model::format::pages::InScope;
use crate::model::peers::{Peer, reads_the_mirror};
use crate::model::{Layout, Share, Source};

/// The same threshold as in the alerts.
const NEARLY_FULL: f64 = 0.8;
/// AWS's price of one instance for a month.
const CENTS: usize = 10;

/// `namespaces` counts the account's own.
pub(crate) fn quotas(
    set: &Clusterset,
    namespaces: usize,
    layout: &Layout,
    flags: &CloudMapFlags,
) -> Finding {
    let mirrors = (set.services.iter()).map(|(key, one)| (one.instances.counts.total, key));
    let mirrors = mirrors.filter(|(count, _)| *count > 0);
    let of_pages = (set.pages.iter()).map(|one| (one.ids.len(), one.location.clone()));
    let of_mirrors = (mirrors.clone()).map(|(count, key)| (count, layout.locate(key)));
    let mut by_namespace: BTreeMap<_, usize> = BTreeMap::new();
    for (count, location) in of_pages.chain(of_mirrors) {
        *by_namespace.entry(location.namespace).or_default() += count;
    }
    let (mut all, mut problems, mut is_full) = (Vec::new(), Vec::new(), false);
    let mut judge = |used: usize, limit: usize, what: &str, remedy| {
        let words = format!("{used} of {limit} {what}");
        if used as f64 > limit as f64 * NEARLY_FULL {
            problems.push((words.clone(), remedy));
        }
        is_full |= used >= limit;
        all.push(words);
    };
    // One namespace that exists is all that the other layout needs.
    if *layout == Layout::PerNamespace || by_namespace.is_empty() {
        let remedy = "Run `cloudmap-mcs prune --empty --yes`, or have AWS raise \"Namespaces per Region\" and set --namespace-quota to match";
        let limit = flags.namespace_quota as usize;
        judge(namespaces, limit, "namespaces", remedy);
    }
    if let Some((name, count)) = by_namespace.into_iter().max_by_key(|(_, count)| *count) {
        let remedy = "Prune retired clusters, or have AWS raise \"Instances per namespace\" and set --instance-quota to match";
        let what = format!("instances in the namespace {name}");
        judge(count, flags.instance_quota as usize, &what, remedy);
    }
    if let Some((count, key)) = mirrors.max() {
        let remedy = "AWS does not raise the limit of a service: export fewer ports or endpoints, or split it";
        let what = format!("instances in the service {key}");
        judge(count, MAX_INSTANCES, &what, remedy);
    }
    let Some(mut finding) = Finding::warn_of(problems) else {
        return Finding::ok(joined(all));
    };
    let advice = ". Clusters with the change feed read each other's pages, so where nothing else reads the mirror, \
                  --cloud-map-format=packed frees what it takes";
    finding.remedy = finding.remedy.map(|remedy| remedy + advice);
    finding.fail_if(is_full)
}

fn priced(instances: usize) -> String {
    let (count, cents) = (counted(instances, "instance"), instances * CENTS);
    format!("{count} (${}.{:02} a month)", cents / 100, cents % 100)
}

/// Its export has an annotation that asks for instances.
fn asks_for_mirror(share: &Share) -> bool {
    (share.spec()).is_some_and(|spec| spec.offer.attributes.is_some())
}

/// The clusterset's instances, pages and beacons: now, and in each format that would change that.
pub(crate) fn cost(set: &Clusterset) -> Finding {
    let pages = set.pages.iter().filter(|pages| pages.source.is_some());
    let mut used = set.peers.iter().count() + pages.map(|one| one.ids.len()).sum::<usize>();
    let (mut spared, mut lacking) = (0, 0);
    for service in set.services.values() {
        used += service.instances.by_source.values().sum::<usize>();
        let shares = service.view.shares.iter();
        for share in shares.filter(|one| one.version.pages.is_some() && !asks_for_mirror(one)) {
            let needed = share.targets.iter().map(|one| one.bindings.len().max(1));
            match service.instances_of(&share.source) {
                0 => lacking += needed.sum::<usize>().max(1),
                mirrored => spared += mirrored,
            }
        }
    }
    let others = [(used - spared, "packed"), (used + lacking, "instances")];
    let mut message = format!("{} in use", priced(used));
    for (count, format) in others.into_iter().filter(|(count, _)| *count != used) {
        message += &format!("; about {} in the format {format}", priced(count));
    }
    Finding::ok(message)
}

fn flaw_of_pages(flaw: Flaw) -> (&'static str, &'static str) {
    match flaw {
        Flaw::PageVersion => (
            "of a later version",
            "Upgrade cloudmap-mcs to that cluster's release",
        ),
        Flaw::PageLimit => (
            "beyond the limit for one cluster",
            "Export fewer services or endpoints there. See docs/limits.md",
        ),
        _ => (
            "damaged",
            "Its controller writes a damaged page again within minutes. If this lasts, check that it runs, \
             and who else writes to the feed's namespace",
        ),
    }
}

/// `None` if the clusterset has no pages.
pub(crate) fn pages(set: &Clusterset, site: &Site) -> Option<Finding> {
    let (mut sizes, mut problems) = (Vec::new(), Vec::<(_, String)>::new());
    for (id, pages) in set.paged() {
        let mut flaws: BTreeMap<_, usize> = BTreeMap::new();
        for (_, flaw) in pages.skipped() {
            *flaws.entry(flaw_of_pages(flaw)).or_default() += 1;
        }
        for ((what, remedy), count) in flaws {
            let pages = counted(count, "page");
            let effect = "some of its services are not updated";
            let message = format!("cluster {id} has {pages}, {what}, so {effect}");
            problems.push((message, remedy.into()));
        }
    }
    let is_serious = !problems.is_empty();
    for pages in (set.pages.iter()).filter(|one| one.is_named || !one.ids.is_empty()) {
        let Some(source) = &pages.source else {
            continue;
        };
        let (id, size) = (&source.cluster, counted(pages.ids.len(), "page"));
        let peer = set.peers.get(source);
        if !pages.is_named {
            let prune = site.prune_command(id);
            let remedy = match peer {
                Some(_) => "Its controller removes them within two minutes, if it runs".into(),
                None => format!("If its controller has stopped: {prune} --force"),
            };
            let message = format!("cluster {id} has left behind {size} that no beacon names");
            problems.push((message, remedy));
        } else if pages.ids.is_empty() || peer.and_then(Peer::pages).is_none() {
            let remedy = "If this lasts, read its controller's log, for IAM or a quota".into();
            problems.push((format!("cluster {id} has no complete pages"), remedy));
        }
        sizes.push(format!("{size} of {id}"));
    }
    let finding = Finding::warn_of(problems).map(|finding| finding.fail_if(is_serious));
    finding.or_else(|| sizes.first().map(|_| Finding::ok(joined(&sizes))))
}

/// Who is known to read the instances of the cluster `own`, and whom it shares services with.
pub(crate) fn mirror(
    set: &Clusterset,
    own: &Source,
    settings: &ControllerSettings,
    in_scope: InScope,
) -> Finding {
    let (mut readers, mut shared, mut unasked) = (BTreeSet::new(), Vec::new(), false);
    for (key, service) in &set.services {
        let instances = &service.instances;
        for source in instances.by_source.keys().filter(|_| settings.change_feed) {
            let peer = (source, set.peers.get(source).is_some());
            let reads = reads_the_mirror(peer, [key], &own.cluster, in_scope);
            readers.extend(reads.then_some(&source.cluster));
        }
        let is_public = instances.counts.of_other_systems > 0 || instances.has_dns_records;
        if service.instances_of(own) > 0 && (is_public || instances.counts.foreign() > 0) {
            shared.push(key);
            unasked |= is_public && !service.view.share_of(own).is_some_and(asks_for_mirror);
        }
    }
    let (mut facts, mut remedies) = (Vec::new(), Vec::new());
    if !readers.is_empty() {
        let readers = some_of(readers);
        facts.push(format!(
            "instances are written for {readers}, with no beacon"
        ));
        let remedy = "That undoes --cloud-map-format=packed. Run cloudmap-mcs there with its change feed on, or prune a cluster that is gone";
        remedies.extend(settings.is_packed.then_some(remedy));
    }
    if !shared.is_empty() {
        let what = "Cloud Map services that others share, or that have DNS records";
        facts.push(format!(
            "this cluster has joined {what}: {}",
            some_of(shared)
        ));
        let remedy = "Their clients reach this cluster's pods. If that is meant, annotate each export with cloudmap-mcs.internal/format=instances. If not, rename one of the two services";
        remedies.extend(unasked.then_some(remedy));
    }
    match (facts.is_empty(), remedies.is_empty()) {
        (true, _) => Finding::ok("no cluster is known to read it, and no service is shared"),
        (_, true) => Finding::ok(facts.join("; ")),
        (_, false) => Finding::warn(facts.join("; "), remedies.join(". ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::doctor::finding::Outcome::{self, Fail, Warn};
    use crate::diagnose::fixtures::*;
    use crate::model::Liveness;
    use crate::model::format::RawInstance;

    #[test]
    fn a_quota_warns_when_nearly_full_and_fails_when_full() {
        let flags = installed(&[], &[]).flags.common.cloud_map;
        let judge = |namespaces, total, layout: &Layout| {
            let mut set = read(&[], &[]);
            set.services.get_mut(&web()).unwrap().instances.counts.total = total;
            quotas(&set, namespaces, layout, &flags).result
        };
        let each = &Layout::PerNamespace;
        assert_eq!(
            [judge(40, 800, each), judge(41, 0, each), judge(50, 0, each)],
            [Outcome::Ok, Warn, Fail]
        );
        assert_eq!([judge(1, 801, each), judge(1, 1000, each)], [Warn, Fail]);
        assert_eq!(judge(50, 1, &Layout::Single("mesh".into())), Outcome::Ok);
    }

    fn of_packed_a(records: &[RawInstance], has_namespace: bool) -> Finding {
        let set = read(
            &[("a", "u", Liveness::Live), ("b", "v", Liveness::Stale)],
            records,
        );
        let mut settings = settings();
        settings.is_packed = true;
        mirror(&set, &source("a", "u"), &settings, &|_| has_namespace)
    }

    #[test]
    fn instances_are_written_only_for_a_peer_without_a_beacon_in_a_namespace_of_this_cluster() {
        let (aws, b) = (record("c", "", "10.3.0.1"), record("b", "v", "10.2.0.1"));
        let found = of_packed_a(std::slice::from_ref(&aws), true);
        assert_eq!(found.result, Warn);
        assert!(found.message.contains("written for c,"), "{found:?}");
        for (record, has_namespace) in
            [(aws, false), (b, true), (record("a", "", "10.1.0.1"), true)]
        {
            let found = of_packed_a(&[record], has_namespace);
            assert!(found.message.starts_with("no cluster"), "{found:?}");
        }
    }

    #[test]
    fn a_service_is_named_only_if_this_cluster_and_others_are_in_it() {
        let (ours, mut task) = (record("a", "u", "10.1.0.1"), record("x", "", "10.9.0.1"));
        task.attributes.retain(|key, _| key.starts_with("AWS_"));
        let found = of_packed_a(&[ours.clone(), task.clone()], true);
        assert!(
            found.result == Warn && found.message.ends_with("shop/web"),
            "{found:?}"
        );
        for alone in [ours, task] {
            assert!(!of_packed_a(&[alone], true).message.contains("shop/web"));
        }
    }
}
