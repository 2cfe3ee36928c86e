use super::*;
use crate::model::fixtures::random::for_seeds;
use crate::model::fixtures::{export, random, target};

const ROOMY: usize = 1000;
const FIRST_COUNTER: u64 = 70;

/// This cluster's instances of one service.
#[derive(Default)]
struct Service {
    instances: BTreeMap<Arc<str>, Option<Content>>,
    unseen: BTreeSet<Arc<str>>,
    suspect: BTreeSet<Arc<str>>,
    pending: BTreeSet<Arc<str>>,
    uncertain: BTreeSet<Arc<str>>,
    leaving: BTreeSet<Arc<str>>,
    refused: BTreeSet<EndpointKey>,
    service_full: bool,
    namespace_full: bool,
}

impl Service {
    fn of(ready: &[u8]) -> Self {
        let mut service = Self::default();
        service.follow(&export(ready, &[]));
        service
    }

    fn plan(&self, wanted: Option<&LocalExport>, room: usize) -> Plan {
        let instances = self.instances.iter();
        let owned: Vec<_> = instances
            .map(|(id, record)| Owned {
                id,
                content: record.as_ref(),
                seen: !self.unseen.contains(id),
                pending: self.pending.contains(id),
                uncertain: self.uncertain.contains(id),
                suspect: self.suspect.contains(id),
            })
            .collect();
        let limits = Limits {
            first_counter: FIRST_COUNTER,
            id_prefix: "mcs-",
            room,
            service_full: self.service_full,
            namespace_full: self.namespace_full,
            leaving: &self.leaving,
            refused: &self.refused,
        };
        plan(wanted, &owned, &limits)
    }

    fn apply(&mut self, write: &Write) {
        let id = write.id.clone();
        match &write.content {
            Some(record) => drop(self.instances.insert(id, Some(record.clone()))),
            None => assert!(self.instances.remove(&id).is_some()),
        }
    }

    fn follow(&mut self, wanted: &LocalExport) {
        for write in self.plan(Some(wanted), ROOMY).writes {
            self.apply(&write);
        }
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.instances
            .values()
            .flatten()
            .filter_map(Content::record)
    }

    fn ready_keys(&self) -> BTreeSet<EndpointKey> {
        let ready = self.records().filter(|record| record.is_ready());
        ready.map(Record::key).collect()
    }

    fn id_of(&self, host: u8) -> Arc<str> {
        let key = Some(target(host, true).key());
        let mut instances = self.instances.iter();
        let found =
            instances.find(|(_, record)| record.iter().flat_map(Content::keys).next() == key);
        found.unwrap().0.clone()
    }

    /// Each write in words, such as `Urgent: 10.0.0.1 -> nothing`.
    fn writes(&self, wanted: &LocalExport, room: usize) -> Vec<String> {
        let name = |content: Option<&Content>| match content
            .and_then(Content::record)
            .map(|record| &record.target)
        {
            None => "nothing".to_owned(),
            Some(None) => "placeholder".to_owned(),
            Some(Some(PortTarget { endpoint, .. })) if endpoint.ready => {
                endpoint.address.to_string()
            }
            Some(Some(PortTarget { endpoint, .. })) => format!("unready {}", endpoint.address),
        };
        let describe = |write: &Write| {
            let old = name(self.instances.get(&write.id).and_then(Option::as_ref));
            let new = name(write.content.as_ref());
            format!("{:?}: {old} -> {new}", write.priority)
        };
        let plan = self.plan(Some(wanted), room);
        plan.writes.iter().map(describe).collect()
    }
}

#[test]
fn an_endpoint_is_first_registered_when_it_is_ready() {
    let service = Service::default();
    assert_eq!(
        service.writes(&export(&[1], &[2]), ROOMY),
        ["First: nothing -> 10.0.0.1"]
    );
    assert_eq!(
        service.writes(&export(&[], &[2]), ROOMY),
        ["First: nothing -> placeholder"]
    );
}

#[test]
fn withdrawals_of_ready_endpoints_come_first() {
    assert_eq!(
        Service::of(&[1, 2, 3]).writes(&export(&[1, 4], &[2]), ROOMY),
        [
            "Urgent: 10.0.0.2 -> unready 10.0.0.2",
            "Urgent: 10.0.0.3 -> nothing",
            "Change: nothing -> 10.0.0.4",
        ]
    );
}

#[test]
fn the_last_instance_is_rewritten_in_place() {
    assert_eq!(
        Service::of(&[1]).writes(&export(&[2], &[]), ROOMY),
        ["Urgent: 10.0.0.1 -> 10.0.0.2"]
    );
    assert_eq!(
        Service::of(&[1]).writes(&export(&[], &[]), ROOMY),
        ["Urgent: 10.0.0.1 -> placeholder"]
    );
    assert_eq!(
        Service::of(&[]).writes(&export(&[1], &[]), ROOMY),
        ["Change: placeholder -> 10.0.0.1"]
    );
}

#[test]
fn at_the_quota_successors_and_ready_endpoints_take_the_places() {
    let mut service = Service::of(&[1, 2, 3]);
    service.follow(&export(&[1, 2], &[3]));
    let wanted = export(&[1, 4, 5, 6], &[3]);
    assert_eq!(
        service.writes(&wanted, 0),
        [
            "Urgent: 10.0.0.2 -> 10.0.0.4",
            "Change: unready 10.0.0.3 -> 10.0.0.5"
        ]
    );
    assert_eq!(
        service.plan(Some(&wanted), 0).unplaced,
        [target(6, true).key()]
    );
}

#[test]
fn endpoints_that_are_not_ready_give_up_their_room_when_the_service_or_namespace_is_full() {
    for full in [(true, false), (false, true)] {
        let (mut service, wanted) = (Service::of(&[1, 2]), export(&[1], &[2]));
        (service.service_full, service.namespace_full) = full;
        assert_eq!(
            service.writes(&wanted, 0),
            ["Urgent: 10.0.0.2 -> unready 10.0.0.2"]
        );
        service.follow(&wanted);
        assert_eq!(
            service.writes(&wanted, 0),
            ["Change: unready 10.0.0.2 -> nothing"]
        );
        service.follow(&wanted);
        (service.service_full, service.namespace_full) = (false, false);
        assert!(service.writes(&wanted, ROOMY).is_empty());
    }
}

#[test]
fn the_families_share_the_room_of_a_full_service() {
    let hosts = [1, 2, 3, 4, 5, 6];
    let mut wanted = export(&hosts, &[]);
    Arc::make_mut(&mut wanted.spec)
        .ip_families
        .push(IpFamily::V6);
    for host in hosts {
        let mut second = target(host, true);
        second.endpoint.address = format!("fd00::{host}").parse().unwrap();
        wanted.targets.push(second);
    }
    for (mut service, room) in [(Service::default(), 6), (Service::of(&hosts), 0)] {
        service.service_full = room == 0;
        for write in service.plan(Some(&wanted), room).writes {
            service.apply(&write);
        }
        let families = service
            .records()
            .map(|record| record.target.as_ref().unwrap().endpoint.family());
        assert_eq!(families.filter(|family| *family == IpFamily::V6).count(), 3);
        service.service_full = true;
        let rest = service.plan(Some(&wanted), 0);
        assert_eq!((rest.writes.len(), rest.unplaced.len()), (0, 6));
    }
}

#[test]
fn an_instance_that_no_read_has_shown_is_not_deregistered_yet() {
    let mut service = Service::of(&[1, 2]);
    service.unseen.insert(service.id_of(2));
    let plan = service.plan(Some(&export(&[1], &[])), ROOMY);
    assert_eq!((plan.writes.len(), plan.deferred), (0, 1));
    let withdrawal = service.plan(None, ROOMY);
    assert_eq!((withdrawal.writes.len(), withdrawal.deferred), (1, 1));
}

#[test]
fn what_the_last_leader_may_have_rewritten_stays_until_its_successor_is_seen() {
    let (mut service, wanted) = (Service::of(&[1]), export(&[2], &[]));
    service.suspect.insert(service.id_of(1));
    assert_eq!(
        service.writes(&wanted, ROOMY),
        ["Change: nothing -> 10.0.0.2"]
    );
    service.follow(&wanted);
    service.unseen.insert(service.id_of(2));
    assert!(service.writes(&wanted, ROOMY).is_empty());
    service.unseen.clear();
    assert_eq!(
        service.writes(&wanted, ROOMY),
        ["Urgent: 10.0.0.1 -> nothing"]
    );
}

#[test]
fn at_the_quota_what_the_last_leader_may_have_rewritten_is_not_written_over() {
    let mut service = Service::of(&[1, 2]);
    service.follow(&export(&[1], &[2]));
    service.suspect = service.instances.keys().cloned().collect();
    let wanted = export(&[3, 4], &[2]);
    assert!(service.writes(&wanted, 0).is_empty());
    service.suspect.clear();
    assert_eq!(service.writes(&wanted, 0).len(), 2);
}

#[test]
fn only_a_withdrawal_overwrites_what_the_last_leader_may_have_given_to_a_missing_endpoint() {
    let mut service = Service::of(&[1, 2]);
    service.follow(&export(&[1], &[2]));
    service.suspect = service.instances.keys().cloned().collect();
    let written = |wanted: &LocalExport| {
        let writes = service.plan(Some(wanted), 0).writes.into_iter();
        Vec::from_iter(writes.map(|write| write.id))
    };
    assert_eq!(written(&export(&[2, 3], &[1])), [service.id_of(1)]);
    assert_eq!(written(&export(&[1, 2], &[])), [service.id_of(2)]);
}

#[test]
fn a_copy_goes_only_when_a_read_shows_the_endpoint_in_the_one_that_stays() {
    let (mut service, wanted) = (Service::of(&[1]), export(&[1], &[]));
    let (shown, copy) = (service.id_of(1), Arc::from("rewritten"));
    let record = service.instances[&shown].clone();
    service.instances.insert(Arc::clone(&copy), record);
    service.pending.insert(Arc::clone(&copy));
    let removed = |service: &Service| {
        let writes = service.plan(Some(&wanted), ROOMY).writes.into_iter();
        Vec::from_iter(writes.map(|write| write.id))
    };
    assert_eq!(removed(&service), [copy]);
    service.suspect.insert(shown.clone());
    assert_eq!(removed(&service), []);
    service.pending.insert(shown.clone());
    assert_eq!(removed(&service), []);
    service.pending.clear();
    assert_eq!(removed(&service), [shown]);
}

#[test]
fn a_write_whose_answer_was_lost_is_repeated() {
    let mut service = Service::of(&[1, 2]);
    service.uncertain.insert(service.id_of(2));
    assert_eq!(
        service.writes(&export(&[1, 2], &[]), ROOMY),
        ["Change: 10.0.0.2 -> 10.0.0.2"]
    );
}

#[test]
fn an_endpoint_has_one_id_unless_that_is_being_deregistered() {
    let id = Service::of(&[1, 2]).id_of(2);
    assert_eq!(Service::of(&[2]).id_of(2), id);
    let mut service = Service::default();
    service.leaving.insert(id.clone());
    service.follow(&export(&[2], &[]));
    assert_ne!(service.id_of(2), id);
}

#[test]
fn copies_and_damaged_instances_go_and_any_id_is_kept() {
    let mut service = Service::of(&[1]);
    let (_, record) = service.instances.pop_first().unwrap();
    service.instances.insert("old-id".into(), record.clone());
    let wanted = export(&[1], &[]);
    assert!(service.plan(Some(&wanted), ROOMY).is_empty());
    service.instances.insert("copy".into(), record);
    service.instances.insert("damaged".into(), None);
    service.follow(&wanted);
    assert_eq!((service.instances.len(), service.records().count()), (1, 1));
}

#[test]
fn a_refused_endpoint_keeps_no_other_out() {
    let mut service = Service::default();
    service.refused.insert(target(1, true).key());
    assert_eq!(
        service.writes(&export(&[1, 2], &[]), ROOMY),
        ["First: nothing -> 10.0.0.2"]
    );
}

#[test]
fn a_new_spec_goes_out_on_one_instance_and_the_rest_follow_at_leisure() {
    let (mut service, mut wanted) = (Service::of(&[1, 2, 3]), export(&[1, 2, 3], &[]));
    Arc::make_mut(&mut wanted.spec).drained = true;
    let outline = |service: &Service, wanted: &LocalExport| -> Vec<(Priority, u64)> {
        let writes = service.plan(Some(wanted), ROOMY).writes.into_iter();
        let counter = |content: Option<Content>| {
            content
                .unwrap()
                .record()
                .unwrap()
                .spec
                .as_ref()
                .unwrap()
                .counter
        };
        writes
            .map(|write| (write.priority, counter(write.content)))
            .collect()
    };
    let rest = [(Priority::Background, FIRST_COUNTER + 1); 2];
    assert_eq!(
        outline(&service, &wanted),
        [(Priority::Change, FIRST_COUNTER + 1), rest[0], rest[1]]
    );
    service.apply(&service.plan(Some(&wanted), ROOMY).writes[0]);
    assert_eq!(outline(&service, &wanted), rest);
    // Going back must outrank the spec that is half out.
    assert_eq!(
        outline(&service, &export(&[1, 2, 3], &[]))[0],
        (Priority::Change, FIRST_COUNTER + 2)
    );
}

fn ready_keys(export: &LocalExport) -> BTreeSet<EndpointKey> {
    let ready = export.targets.iter().filter(|target| target.endpoint.ready);
    ready
        .flat_map(Target::by_port)
        .map(|one| one.key())
        .collect()
}

#[test]
fn a_plan_applied_in_any_order_drops_nothing_and_leaves_nothing_to_plan() {
    for_seeds(150, |random| {
        let (mut service, mut spec) = (Service::default(), random::spec(random));
        for _ in 0..6 {
            if random.u8(..3) == 0 {
                spec = random::spec(random);
            }
            let hosts = random.u8(..5);
            let wanted = random::export(random, spec.clone(), hosts);
            let staying = &service.ready_keys() & &ready_keys(&wanted);
            let mut writes = service.plan(Some(&wanted), ROOMY).writes;
            random.shuffle(&mut writes);
            let interrupted = random.u8(..4) == 0;
            writes.truncate(writes.len() / if interrupted { 2 } else { 1 });
            for write in &writes {
                assert_eq!(write.adds, !service.instances.contains_key(&write.id));
                service.apply(write);
                assert!(!service.instances.is_empty());
                assert!(service.ready_keys().is_superset(&staying));
            }
            if !interrupted {
                assert_eq!(service.plan(Some(&wanted), ROOMY), Plan::default());
                assert_eq!(service.ready_keys(), ready_keys(&wanted));
                assert_suits_the_aws_controller(&service);
            }
        }
        for write in service.plan(None, ROOMY).writes {
            service.apply(&write);
        }
        assert!(service.instances.is_empty());
    });
}

fn assert_suits_the_aws_controller(service: &Service) {
    let (mut ports, mut families) = (BTreeMap::new(), BTreeSet::new());
    for record in service.records().filter(|record| record.visible) {
        let PortTarget { endpoint, binding } = record.target.as_ref().unwrap();
        let binding = binding.as_ref().unwrap();
        assert!(endpoint.ready);
        families.insert(endpoint.family());
        let port = ports.entry(&binding.name).or_insert(binding.endpoint_port);
        assert_eq!(*port, binding.endpoint_port);
    }
    assert!(families.len() <= 1);
}

#[test]
fn under_a_quota_as_many_ready_endpoints_as_fit_are_exported() {
    for_seeds(150, |random| {
        let (mut service, spec) = (Service::default(), random::spec(random));
        let quota = random.usize(1..8);
        for _ in 0..6 {
            let wanted = random::export(random, spec.clone(), 4);
            let room = |service: &Service| quota - service.instances.len();
            for write in service.plan(Some(&wanted), room(&service)).writes {
                service.apply(&write);
                assert!(service.instances.len() <= quota);
            }
            let (held, ready) = (service.ready_keys(), ready_keys(&wanted));
            assert!(held.is_subset(&ready));
            assert_eq!(held.len(), ready.len().min(quota));
            // Which records suit the AWS controller depends on which have found room.
            for write in service.plan(Some(&wanted), room(&service)).writes {
                service.apply(&write);
                assert_eq!(service.ready_keys(), held);
            }
            let rest = service.plan(Some(&wanted), room(&service));
            assert_eq!(rest.unplaced.len(), ready.len() - held.len());
            assert_eq!(rest.writes, []);
        }
    });
}
