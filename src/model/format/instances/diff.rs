//! The writes that take this cluster's instances of a service to what it wants to export.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::custom;
use super::families::Families;
use super::record::Record;
use crate::model::format::digest::endpoint_name;
use crate::model::format::instance::Content;
use crate::model::format::plan::{Limits, Owned, Plan, Write};
use crate::model::names::short_hash;
use crate::model::policy::Traffic;
use crate::model::spec::{Published, Spec};
use crate::model::{EndpointKey, IpFamily, LocalExport, PortTarget, Priority, Target};

/// `wanted` is `None` to withdraw the export.
pub(crate) fn plan(wanted: Option<&LocalExport>, owned: &[Owned], limits: &Limits) -> Plan {
    let records = wanted
        .map(|export| records(export, owned, limits))
        .unwrap_or_default();
    let Matching {
        mut kept,
        missing,
        mut spare,
        mut deferred,
    } = match_keys(records, owned);
    let mut plan = Plan::default();

    // The previous leader may have given a suspect instance to the very endpoint that seems missing.
    // So register that endpoint first or, at the quota, wait for a later read.
    let arriving = kept
        .iter()
        .any(|(held, record)| !held.seen && record.is_ready());
    let mut keeps_one = kept.iter().any(|(held, _)| held.seen);
    if arriving || missing.iter().any(Record::is_ready) {
        let held_back = spare.extract_if(.., |held| held.suspect).count();
        deferred += held_back;
        keeps_one |= held_back > 0;
        // Only marking an endpoint as not ready cannot wait. Readers notice if that overwrites another.
        let can_wait = |(held, record): &mut (&Owned, Record)| {
            let withdraws = is_ready(held) && !record.is_ready();
            held.suspect && held.record() != Some(record) && !withdraws
        };
        deferred += kept.extract_if(.., can_wait).count();
    }

    let first = if owned.iter().any(|held| held.seen) {
        Priority::Change
    } else {
        Priority::First
    };
    let mut taken: BTreeSet<_> = owned
        .iter()
        .map(|held| held.id)
        .chain(limits.leaving)
        .cloned()
        .collect();
    let mut room = limits.room;
    let mut families = Families::of(kept.iter().map(|(_, record)| record));
    for record in families.take_turns(missing) {
        // The last instance is rewritten in place, so that the export is never missing. At the quota
        // every spare one is, and a ready endpoint replaces one that is not ready.
        let mut reused = if !keeps_one || room == 0 {
            spare.pop()
        } else {
            None
        };
        if reused.is_none() && room == 0 {
            let idle = kept
                .iter()
                .position(|(held, record)| !held.suspect && !record.is_ready());
            // The limit of a service is for good, so there the families even out.
            let of_larger_family = || {
                let can_go = |(held, old): &(&Owned, Record)| {
                    !held.suspect && families.outnumbers(old, &record)
                };
                kept.iter()
                    .rposition(can_go)
                    .filter(|_| limits.service_full)
            };
            if let Some(index) = idle.or_else(of_larger_family) {
                let (held, old) = kept.swap_remove(index);
                families.remove(&old);
                plan.unplaced.extend(old.is_ready().then(|| old.key()));
                reused = Some(held);
            }
        }
        if reused.is_some() || room > 0 {
            families.add(&record);
        }
        if let Some(held) = reused {
            keeps_one |= held.seen;
            let priority = if is_ready(held) {
                Priority::Urgent
            } else {
                first
            };
            plan.writes.push(Write {
                priority,
                id: held.id.clone(),
                content: Some(Content::Record(record)),
                adds: false,
            });
        } else if room > 0 {
            room -= 1;
            let id = new_id(limits.id_prefix, &record.key(), &mut taken);
            plan.writes.push(Write {
                priority: first,
                id,
                content: Some(Content::Record(record)),
                adds: true,
            });
        } else {
            plan.unplaced.push(record.key());
        }
    }

    plan.writes.extend(updates(kept));
    if wanted.is_some() && !keeps_one && spare.pop().is_some() {
        deferred += 1;
    }
    for held in spare {
        if held.seen {
            let priority = if is_ready(held) {
                Priority::Urgent
            } else {
                Priority::Change
            };
            plan.writes.push(Write {
                priority,
                id: held.id.clone(),
                content: None,
                adds: false,
            });
        } else {
            deferred += 1;
        }
    }
    plan.writes.sort_by_key(|write| write.priority);
    Plan { deferred, ..plan }
}

fn is_ready(held: &Owned) -> bool {
    held.record().is_some_and(Record::is_ready)
}

struct Matching<'a> {
    kept: Vec<(&'a Owned<'a>, Record)>,
    missing: Vec<Record>,
    /// The best one to reuse comes last.
    spare: Vec<&'a Owned<'a>>,
    deferred: usize,
}

fn match_keys<'a>(records: Vec<Record>, owned: &'a [Owned<'a>]) -> Matching<'a> {
    let mut by_key: BTreeMap<Option<EndpointKey>, Vec<&Owned>> = BTreeMap::new();
    for held in owned {
        by_key
            .entry(held.record().map(Record::key))
            .or_default()
            .push(held);
    }
    let mut matching = Matching {
        kept: Vec::new(),
        missing: Vec::new(),
        spare: Vec::new(),
        deferred: 0,
    };
    for record in records {
        let mut copies = by_key.remove(&Some(record.key())).unwrap_or_default();
        copies.sort_by_key(|held| {
            let is_current = held.record() == Some(&record);
            (held.seen, !held.pending, !held.suspect, is_current)
        });
        match copies.pop() {
            Some(best) => {
                // The other copies go only when this one is sure to hold the endpoint.
                if best.suspect || best.pending {
                    matching.deferred += copies.len();
                } else {
                    matching.spare.extend(copies);
                }
                matching.kept.push((best, record));
            }
            None => matching.missing.push(record),
        }
    }
    matching.spare.extend(by_key.into_values().flatten());
    matching.spare.sort_by_key(|held| held.seen);
    matching
}

fn updates(kept: Vec<(&Owned, Record)>) -> Vec<Write> {
    // Readers take the newest, so one instance carries a new spec; the rest can follow.
    let mut spec_is_sent = kept
        .iter()
        .any(|(held, record)| held.record().is_some_and(|old| old.spec == record.spec));
    let outdated = kept
        .into_iter()
        .filter(|(held, record)| held.uncertain || held.record() != Some(record));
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
                id: held.id.clone(),
                content: Some(Content::Record(record)),
                adds: !held.seen,
            }
        })
        .collect()
}

/// An adoption, or a drain or weight of the whole cluster: each rewrites every service, and none is urgent.
fn is_adoption_or_cluster_drain(old: &Record, new: &Record) -> bool {
    old.spec
        .as_ref()
        .zip(new.spec.as_ref())
        .is_none_or(|(old, new)| {
            Spec {
                cluster_drained: new.spec.cluster_drained,
                traffic: Traffic {
                    cluster_weight: new.spec.traffic.cluster_weight,
                    ..old.spec.traffic.clone()
                },
                ..Spec::clone(&old.spec)
            } == *new.spec
        })
}

/// The same for the same key, so that a write repeated after a crash is no second instance.
fn new_id(prefix: &str, key: &EndpointKey, taken: &mut BTreeSet<Arc<str>>) -> Arc<str> {
    let place = endpoint_name(key);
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

fn records(export: &LocalExport, owned: &[Owned], limits: &Limits) -> Vec<Record> {
    let held: Vec<&Record> = owned.iter().filter_map(|held| held.record()).collect();
    // Where room is short, endpoints that are not ready give theirs up.
    let is_full = limits.service_full || limits.namespace_full;
    let staying = held.iter().filter(|record| record.is_ready() || !is_full);
    let registered: BTreeSet<EndpointKey> = staying.map(|record| record.key()).collect();
    let published = publish(&export.spec, &held, limits.first_counter);
    let routable = custom::routable(export, limits.id_prefix);
    let record = |target: Option<&PortTarget>, visible: bool| Record {
        spec: Some(published.clone()),
        service_type: export.spec.service_type,
        created_millis: export.spec.created,
        target: target.cloned(),
        visible,
        routable: routable
            .as_ref()
            .map(|keys| keys.contains(&target.and_then(PortTarget::key))),
    };
    let mut all: Vec<_> = export.targets.iter().flat_map(Target::by_port).collect();
    all.sort_by_key(PortTarget::key);
    let targets: Vec<&PortTarget> = all
        .iter()
        .filter(|t| {
            registered.contains(&t.key()) || t.endpoint.ready && !limits.refused.contains(&t.key())
        })
        .collect();
    if targets.is_empty() {
        return vec![record(None, false)];
    }
    let suits_aws = |target: &&PortTarget| {
        target.endpoint.ready
            && (export.spec.ip_families.len() < 2 || target.endpoint.family() == IpFamily::V4)
    };
    let ports = aws_ports(targets.iter().copied().filter(suits_aws), &held);
    let is_visible = |target: &PortTarget| {
        suits_aws(&target)
            && target
                .binding
                .as_ref()
                .is_some_and(|b| ports.get(&*b.name) == Some(&b.endpoint_port))
    };
    targets
        .into_iter()
        .map(|target| record(Some(target), is_visible(target)))
        .collect()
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
    let candidates: BTreeSet<_> = targets
        .filter_map(|target| target.binding.as_ref())
        .map(|b| {
            (
                !shown.contains(&(&*b.name, b.endpoint_port)),
                b.service_port,
                &*b.name,
                b.endpoint_port,
                b.protocol,
            )
        })
        .collect();
    let (mut ports, mut numbers) = (BTreeMap::new(), BTreeSet::new());
    for (_, _, name, port, protocol) in candidates {
        if !ports.contains_key(name) && numbers.insert((protocol, port)) {
            ports.insert(name, port);
        }
    }
    ports
}

#[cfg(test)]
mod tests;
