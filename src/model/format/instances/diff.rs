//! The writes that take this cluster's instances of a service to what it wants to export.
//!
//! An instance id stands for one endpoint and port for good. So a write that lands late can never
//! replace another endpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::custom;
use super::plan::{Limits, Owned, Plan};
use super::record::Record;
use crate::model::format::instance::{Content, Write};
use crate::model::names::short_hash;
use crate::model::spec::{Published, Spec};
use crate::model::{EndpointKey, IpFamily, LocalExport, PortTarget, Priority, Target};

/// `wanted` is `None` to withdraw the export.
pub(crate) fn plan(wanted: Option<&LocalExport>, owned: &[Owned], limits: &Limits) -> Plan {
    let (records, unplaced) = wanted
        .map(|export| records(export, owned, limits))
        .unwrap_or_default();
    let Matching {
        kept,
        missing,
        mut spare,
        mut deferred,
    } = match_keys(records, owned, limits);

    // Whoever polls the service must never find the export missing, so the last instance stays until
    // its replacement shows.
    let is_replaced = !missing.is_empty() || !kept.is_empty();
    let last = spare.pop_if(|_| is_replaced && kept.iter().all(|(held, _)| !held.seen));
    deferred += usize::from(last.is_some());
    let priority = match last {
        Some(last) if is_ready(last) => Priority::Urgent,
        _ if owned.iter().any(|held| held.seen) => Priority::Change,
        _ => Priority::First,
    };
    let ids = owned.iter().map(|held| &held.instance.id);
    let mut taken: BTreeSet<_> = ids.chain(limits.unusable).cloned().collect();
    let mut writes = Vec::from_iter(missing.into_iter().map(|record| Write {
        priority,
        id: new_id(limits.id_prefix, &record.key(), &mut taken),
        content: Some(Content::Record(record)),
        adds: true,
    }));
    // Any registration has a new stamp, so one is made for that alone only if there is no other.
    let needs_stamp = writes.is_empty()
        && (kept.iter()).all(|one| is_current(one) && one.0.instance.stamp < limits.least_stamp);
    writes.extend(updates(kept, needs_stamp));
    for held in spare {
        let priority = if is_ready(held) {
            Priority::Urgent
        } else {
            Priority::Change
        };
        match held.seen {
            true => writes.push(Write::deregistration(&held.instance.id, priority)),
            false => deferred += 1,
        }
    }
    writes.sort_by_key(|write| write.priority);
    Plan {
        writes,
        unplaced,
        deferred,
    }
}

fn is_ready(held: &Owned) -> bool {
    held.record().is_some_and(Record::is_ready)
}

#[derive(Default)]
struct Matching<'a> {
    kept: Vec<(&'a Owned<'a>, Record)>,
    missing: Vec<Record>,
    /// The least harmful one to leave registered comes last.
    spare: Vec<&'a Owned<'a>>,
    deferred: usize,
}

fn match_keys<'a>(records: Vec<Record>, owned: &'a [Owned<'a>], limits: &Limits) -> Matching<'a> {
    let mut by_key: BTreeMap<Option<EndpointKey>, Vec<&Owned>> = BTreeMap::new();
    for held in owned {
        let key = held.record().map(Record::key);
        by_key.entry(key).or_default().push(held);
    }
    let is_usable = |held: &Owned| !limits.unusable.contains(&held.instance.id);
    let mut matching = Matching::default();
    for record in records {
        let mut copies = by_key.remove(&Some(record.key())).unwrap_or_default();
        copies.sort_by_key(|held| {
            let is_current = held.record() == Some(&record);
            (is_usable(held), held.seen, !held.pending, is_current)
        });
        let best = copies.pop_if(|held| is_usable(held));
        // The other copies go only when this one is sure to hold the endpoint.
        if best.is_some_and(|best| !best.pending) {
            matching.spare.extend(copies);
        } else {
            matching.deferred += copies.len();
        }
        match best {
            Some(best) => matching.kept.push((best, record)),
            None => matching.missing.push(record),
        }
    }
    matching.spare.extend(by_key.into_values().flatten());
    (matching.spare).sort_by_key(|held| (held.seen, held.record().is_some(), !is_ready(held)));
    matching
}

fn is_current((held, record): &(&Owned, Record)) -> bool {
    !held.uncertain && held.record() == Some(record)
}

fn updates(kept: Vec<(&Owned, Record)>, mut needs_stamp: bool) -> Vec<Write> {
    // Readers take the newest, so one instance carries a new spec; the rest can follow.
    let mut spec_is_sent = kept
        .iter()
        .any(|(held, record)| held.record().is_some_and(|old| old.spec == record.spec));
    let outdated =
        (kept.into_iter()).filter(|one| std::mem::take(&mut needs_stamp) || !is_current(one));
    outdated
        .map(|(held, record)| {
            let priority = match held.record() {
                Some(old) if old.is_ready() && !record.is_ready() => Priority::Urgent,
                Some(old)
                    if held.uncertain
                        || old.target != record.target
                        || old.visible != record.visible
                        || old.routable != record.routable =>
                {
                    Priority::Change
                }
                _ if std::mem::replace(&mut spec_is_sent, true) => Priority::Background,
                Some(old) if !is_adoption_or_cluster_drain(old, &record) => Priority::Change,
                _ => Priority::First,
            };
            Write {
                priority,
                id: held.instance.id.clone(),
                content: Some(Content::Record(record)),
                adds: !held.seen,
            }
        })
        .collect()
}

/// An adoption, or a drain or weight of the whole cluster: each rewrites every service, and none is urgent.
fn is_adoption_or_cluster_drain(old: &Record, new: &Record) -> bool {
    let (Some(old), Some(new)) = (&old.spec, &new.spec) else {
        return true;
    };
    let mut old = Spec::clone(&old.spec);
    old.cluster_drained = new.spec.cluster_drained;
    old.traffic.cluster_weight = new.spec.traffic.cluster_weight;
    old == *new.spec
}

/// The same for the same key, so that a write repeated after a crash is no second instance.
fn new_id(prefix: &str, key: &EndpointKey, taken: &mut BTreeSet<Arc<str>>) -> Arc<str> {
    let place = match key {
        None => String::new(),
        Some((address, None)) => address.to_string(),
        Some((address, Some((name, port)))) => format!("{address} {name} {port}"),
    };
    let mut attempt = 0_u32;
    loop {
        let id: Arc<str> =
            format!("{prefix}{}", short_hash([&*place, &attempt.to_string()])).into();
        if taken.insert(id.clone()) {
            return id;
        }
        attempt += 1;
    }
}

/// The targets that are to have an instance, and how many more have no room. An endpoint is first
/// registered when it is ready. `None` is the placeholder of an export that has no other instance.
fn choose(
    export: &LocalExport,
    held: &[&Record],
    limits: &Limits,
) -> (Vec<Option<PortTarget>>, usize) {
    let registered: BTreeSet<EndpointKey> = held.iter().map(|record| record.key()).collect();
    let (mut chosen, mut room, mut unplaced) = (Vec::new(), limits.room, 0);
    let addresses = BTreeSet::from_iter(registered.iter().flatten().map(|(address, _)| address));
    for whole @ Target { endpoint, bindings } in &export.targets {
        // A wide service has far more ports than a Cloud Map service has room.
        if room == 0 && !addresses.contains(&endpoint.address) {
            unplaced += usize::from(endpoint.ready) * bindings.len().max(1);
            continue;
        }
        for target in whole.by_port() {
            let key = target.key();
            if registered.contains(&key) && (endpoint.ready || !limits.is_in_dns) {
                chosen.push(target);
            } else if endpoint.ready && !limits.refused.contains(&key) {
                unplaced += usize::from(room == 0);
                chosen.extend((room > 0).then_some(target));
                room = room.saturating_sub(1);
            }
        }
    }
    // Where room is short, endpoints that are not ready give theirs up.
    let needed = match limits.namespace_full {
        // One stays, or the export would need room for a placeholder.
        true => chosen.len().saturating_sub(1),
        false => 0,
    };
    let needed = needed.max(unplaced + usize::from(limits.gives_one_up));
    let idle = chosen.extract_if(.., |target| !target.endpoint.ready);
    if idle.take(needed).count() == 0 && limits.gives_one_up {
        unplaced += chosen.pop().iter().count();
    }
    chosen.sort_by_key(PortTarget::key);
    let mut chosen = Vec::from_iter(chosen.into_iter().map(Some));
    if chosen.is_empty() && !limits.is_in_dns {
        let has_room = registered.contains(&None) || room > 0;
        match has_room && unplaced == 0 && !limits.gives_one_up {
            true => chosen.push(None),
            false => unplaced = unplaced.max(1),
        }
    }
    (chosen, unplaced)
}

fn records(export: &LocalExport, owned: &[Owned], limits: &Limits) -> (Vec<Record>, usize) {
    let held: Vec<&Record> = owned.iter().filter_map(Owned::record).collect();
    let (targets, unplaced) = choose(export, &held, limits);
    let published = publish(&export.spec, &held, limits.first_counter);
    let routable = custom::routable(export, limits.id_prefix);
    let suits_aws = |target: &&PortTarget| {
        target.endpoint.ready
            && (export.spec.ip_families.len() < 2 || target.endpoint.family() == IpFamily::V4)
    };
    let ports = aws_ports(targets.iter().flatten().filter(suits_aws), &held);
    let record = |target: &Option<PortTarget>| {
        let key = target.as_ref().and_then(PortTarget::key);
        let binding =
            (target.as_ref().filter(suits_aws)).and_then(|target| target.binding.as_ref());
        Record {
            spec: Some(published.clone()),
            service_type: export.spec.service_type,
            created_millis: export.spec.created,
            target: target.clone(),
            visible: binding.is_some_and(|b| ports.get(&*b.name) == Some(&b.endpoint_port)),
            routable: routable.as_ref().map(|keys| keys.contains(&key)),
        }
    };
    (targets.iter().map(record).collect(), unplaced)
}

fn publish(spec: &Arc<Spec>, held: &[&Record], first_counter: u64) -> Arc<Published> {
    let published = || held.iter().filter_map(|record| record.spec.as_ref());
    match published().max_by_key(|published| published.counter) {
        Some(top)
            if published().all(|other| other.counter < top.counter || other.spec == *spec) =>
        {
            top.clone()
        }
        top => {
            let counter = top.map_or(first_counter, |top| top.counter.saturating_add(1));
            Arc::new(Published {
                counter,
                spec: spec.clone(),
            })
        }
    }
}

/// The AWS controller can take one endpoint port for each name, and one name for each endpoint
/// port. Those that it already has stay, so that the choice causes no writes.
fn aws_ports<'a>(
    targets: impl Iterator<Item = &'a PortTarget>,
    held: &[&Record],
) -> BTreeMap<&'a str, u16> {
    let shown: BTreeSet<_> = held
        .iter()
        .filter(|record| record.visible)
        .filter_map(|record| record.target.as_ref()?.binding.as_ref())
        .map(|binding| (&*binding.name, binding.endpoint_port))
        .collect();
    let mut candidates = Vec::from_iter(targets.filter_map(|target| target.binding.as_ref()));
    candidates.sort_by_cached_key(|&b| {
        let is_new = !shown.contains(&(&*b.name, b.endpoint_port));
        (is_new, b.service_port, &b.name, b.endpoint_port, b.protocol)
    });
    let (mut ports, mut numbers) = (BTreeMap::new(), BTreeSet::new());
    for b in candidates {
        if !ports.contains_key(&*b.name) && numbers.insert((b.protocol, b.endpoint_port)) {
            ports.insert(&*b.name, b.endpoint_port);
        }
    }
    ports
}

#[cfg(test)]
mod tests;
