//! Holds back a write that the API server accepts but that does not last, because a webhook or
//! another controller undoes it, or the cluster drops a field that it does not know.
//!
//! Such a write is planned again and again, from the same state. Any other write to the object, as
//! for a new endpoint, goes out at once.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::{Duration, Instant};

use super::step::Step;
use crate::api::ServiceImportSpec;
use crate::model::import::objects::{DerivedService, ServiceContent};

/// Somebody may make the same edit twice, and a list may hide a write for a moment.
const ATTEMPTS_WITHOUT_DELAY: usize = 3;
const DELAYS: [Duration; 3] = [
    Duration::from_secs(15),
    Duration::from_secs(60),
    Duration::from_secs(300),
];
/// A write that is not needed again for this long has lasted.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// Identifies a write by its object, the state that it starts from and the state that it asks for.
#[derive(Clone)]
pub(crate) struct WriteId {
    /// As a message names it.
    object: String,
    /// A hash of both states, which are too large to keep.
    states: u64,
}

impl WriteId {
    fn new(object: impl Into<String>, states: impl Hash) -> Self {
        let states = BuildHasherDefault::<DefaultHasher>::new().hash_one(states);
        let object = object.into();
        Self { object, states }
    }

    pub(crate) fn of(step: &Step) -> Self {
        let service = |name: &str| format!("the Service {name}");
        let slice = |name: &str| format!("the EndpointSlice {name}");
        match step {
            Step::PutImport {
                old,
                metadata,
                spec,
            } => {
                let old = old.as_ref().map(|old| (&old.spec, old.metadata()));
                Self::new("the ServiceImport", (old, metadata, spec))
            }
            Step::DeleteImport { uid } => Self::new("the ServiceImport", uid),
            Step::SetStatus { uid, status } => {
                // Without the transition times, which are new in each attempt.
                let conditions = status.conditions.iter();
                let conditions =
                    Vec::from_iter(conditions.map(|it| (&it.kind, it.status, &it.message)));
                Self::new(
                    "the ServiceImport's status",
                    (uid, &status.clusters, conditions),
                )
            }
            Step::CreateService(new) => match &new.name {
                Some(name) => Self::new(service(name), new),
                None => Self::new("the derived Service", new),
            },
            Step::UpdateService { old, content } => Self::new(service(&old.name), (old, content)),
            Step::DeleteService { name, uid } => Self::new(service(name), uid),
            Step::PutSlice(write) => {
                let old = write.old.as_ref().map(|old| (&old.content, old.intact));
                Self::new(slice(&write.name), (old, &write.content))
            }
            Step::DeleteSlice { name, uid } => Self::new(slice(name), uid),
        }
    }
}

#[derive(Clone)]
struct Attempts {
    states: u64,
    count: usize,
    next_at: Instant,
}

/// The last write to each object of one import, for as long as it may turn out not to last.
#[derive(Clone, Default)]
pub(crate) struct WriteBackoff(BTreeMap<String, Attempts>);

impl WriteBackoff {
    fn attempts(&self, write: &WriteId, now: Instant) -> Option<&Attempts> {
        let last = self.0.get(&write.object)?;
        (last.states == write.states && now < last.next_at + FORGET_AFTER).then_some(last)
    }

    /// How long the write must wait, if at all.
    pub(crate) fn delay(&self, write: &WriteId, now: Instant) -> Option<Duration> {
        let next_at = self.attempts(write, now)?.next_at;
        (next_at > now).then(|| next_at - now)
    }

    /// Records a write that the API server has accepted.
    pub(crate) fn record(&mut self, write: WriteId, now: Instant) {
        let count = self.attempts(&write, now).map_or(0, |last| last.count) + 1;
        let delay = count.checked_sub(ATTEMPTS_WITHOUT_DELAY);
        let delay = delay.map_or(Duration::ZERO, |index| DELAYS[index.min(DELAYS.len() - 1)]);
        let attempts = Attempts {
            states: write.states,
            count,
            next_at: now + delay,
        };
        self.0.insert(write.object, attempts);
    }

    pub(crate) fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, last| now < last.next_at + FORGET_AFTER);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The message for the import's condition and Event.
pub(crate) fn explain(step: &Step, write: &WriteId) -> String {
    let fields = match step {
        Step::UpdateService { old, content } => service_fields(old, content),
        Step::PutImport {
            old: Some(old),
            spec,
            ..
        } => import_fields(old.spec.as_ref(), spec),
        _ => Vec::new(),
    };
    let fields = match fields.is_empty() {
        true => String::new(),
        false => format!(" (spec.{})", fields.join(", spec.")),
    };
    format!(
        "A write to {}{fields} does not last, and is repeated every few minutes. Look for a mutating webhook, \
         another controller, or a version of Kubernetes or of the CRD that lacks the field",
        write.object
    )
}

fn service_fields(old: &DerivedService, new: &ServiceContent) -> Vec<String> {
    let (had, wants) = (&old.content.routing, &new.routing);
    let differences = [
        ("ports", old.content.ports != new.ports),
        ("ipFamilyPolicy", old.content.dual_stack != new.dual_stack),
        (
            "sessionAffinity",
            had.affinity_seconds != wants.affinity_seconds,
        ),
        ("internalTrafficPolicy", had.node_local != wants.node_local),
        (
            "trafficDistribution",
            had.traffic_distribution != wants.traffic_distribution,
        ),
    ];
    let differences = differences.into_iter().filter(|(_, differs)| *differs);
    differences.map(|(field, _)| field.into()).collect()
}

fn import_fields(old: Option<&ServiceImportSpec>, new: &ServiceImportSpec) -> Vec<String> {
    let [old, new] = [old, Some(new)].map(|spec| serde_json::to_value(spec).unwrap_or_default());
    let fields = [&old, &new]
        .into_iter()
        .filter_map(|spec| spec.as_object())
        .flat_map(|spec| spec.keys());
    let differing = BTreeSet::from_iter(fields.filter(|field| old[field] != new[field]));
    differing.into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(name: &str, uid: &str) -> WriteId {
        let step = Step::DeleteSlice {
            name: name.into(),
            uid: uid.into(),
        };
        WriteId::of(&step)
    }

    /// Makes each write as early as allowed, `pause` seconds after the last. Returns the delays.
    fn delays(writes: impl IntoIterator<Item = WriteId>, pause: u64) -> Vec<u64> {
        let (mut backoff, mut now) = (WriteBackoff::default(), Instant::now());
        let attempt = |write| {
            now += Duration::from_secs(pause);
            backoff.forget_old(now);
            let delay = backoff.delay(&write, now).unwrap_or_default();
            now += delay;
            backoff.record(write, now);
            delay.as_secs()
        };
        writes.into_iter().map(attempt).collect()
    }

    #[test]
    fn the_same_write_backs_off_to_minutes() {
        assert_eq!(
            delays(vec![write("a", "1"); 7], 0),
            [0, 0, 0, 15, 60, 300, 300]
        );
    }

    #[test]
    fn a_write_that_lasted_or_that_differs_is_not_delayed() {
        assert_eq!(delays(vec![write("a", "1"); 5], 30), [0; 5]);
        let flapping = ["1", "2"].repeat(4).into_iter().map(|uid| write("a", uid));
        assert_eq!(delays(flapping, 0), [0; 8]);
        let others = [("a", "1"), ("a", "1"), ("a", "1"), ("b", "1"), ("a", "2")];
        assert_eq!(
            delays(others.map(|(name, uid)| write(name, uid)), 0),
            [0; 5]
        );
    }
}
