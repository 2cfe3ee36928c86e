use super::*;
use crate::model::fixtures::random::for_seeds;
use crate::model::fixtures::{export, random, target};
use crate::model::format::Instance;

const ROOMY: usize = 1000;
const FIRST_COUNTER: u64 = 70;

/// This cluster's instances of one service.
#[derive(Default)]
struct Service {
    instances: BTreeMap<Arc<str>, Option<Content>>,
    unseen: BTreeSet<Arc<str>>,
    pending: BTreeSet<Arc<str>>,
    uncertain: BTreeSet<Arc<str>>,
    unusable: BTreeSet<Arc<str>>,
    refused: BTreeSet<EndpointKey>,
    gives_one_up: bool,
    is_in_dns: bool,
    /// Those that are not listed have the stamp 0.
    stamps: BTreeMap<Arc<str>, u64>,
    least_stamp: u64,
}

impl Service {
    fn of(ready: &[u8]) -> Self {
        let mut service = Self::default();
        service.follow(&export(ready, &[]));
        service
    }

    fn plan(&self, wanted: Option<&LocalExport>, room: usize) -> Plan {
        let instance = |(id, content): (&Arc<str>, &Option<Content>)| Instance {
            stamp: self.stamps.get(id).copied().unwrap_or(0),
            ..Instance::new(id, &Default::default(), content.clone())
        };
        let instances = Vec::from_iter(self.instances.iter().map(instance));
        let owned = Vec::from_iter(instances.iter().map(|instance| Owned {
            instance,
            seen: !self.unseen.contains(&instance.id),
            pending: self.pending.contains(&instance.id),
            uncertain: self.uncertain.contains(&instance.id),
        }));
        let limits = Limits {
            first_counter: FIRST_COUNTER,
            id_prefix: "mcs-",
            room,
            namespace_full: false,
            gives_one_up: self.gives_one_up,
            is_in_dns: self.is_in_dns,
            least_stamp: self.least_stamp,
            unusable: &self.unusable,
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

    /// Plans until nothing is left to write.
    fn follow_within(&mut self, wanted: &LocalExport, quota: usize) {
        for _ in 0..6 {
            let plan = self.plan(Some(wanted), quota - self.instances.len());
            if plan.writes.is_empty() {
                return;
            }
            for write in &plan.writes {
                self.apply(write);
                assert!(self.instances.len() <= quota);
            }
        }
        panic!("it never rests");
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
        let found = instances.find(|(_, record)| record.as_ref().map(Content::key) == key);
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
fn the_last_instance_stays_until_its_replacement_shows() {
    for (old, new, first, second) in [
        (
            &[1][..],
            &[2][..],
            "Urgent: nothing -> 10.0.0.2",
            "Urgent: 10.0.0.1 -> nothing",
        ),
        (
            &[1],
            &[],
            "Urgent: nothing -> placeholder",
            "Urgent: 10.0.0.1 -> nothing",
        ),
        (
            &[],
            &[1],
            "Change: nothing -> 10.0.0.1",
            "Change: placeholder -> nothing",
        ),
    ] {
        let (mut service, wanted) = (Service::of(old), export(new, &[]));
        assert_eq!(service.writes(&wanted, ROOMY), [first]);
        let write = service.plan(Some(&wanted), ROOMY).writes.remove(0);
        service.apply(&write);
        service.unseen.insert(write.id);
        let waiting = service.plan(Some(&wanted), ROOMY);
        assert_eq!((waiting.writes.len(), waiting.deferred), (0, 1));
        service.unseen.clear();
        assert_eq!(service.writes(&wanted, ROOMY), [second]);
    }
}

#[test]
fn a_service_with_dns_records_gets_no_placeholder_and_no_unready_address() {
    let mut service = Service {
        is_in_dns: true,
        ..Service::default()
    };
    assert!(service.plan(Some(&export(&[], &[1])), ROOMY).is_empty());
    service.follow(&export(&[1, 2], &[]));
    assert_eq!(
        service.writes(&export(&[1], &[2]), ROOMY),
        ["Urgent: 10.0.0.2 -> nothing"]
    );
    service.follow(&export(&[], &[1, 2]));
    assert!(service.instances.is_empty());
}

#[test]
fn at_the_quota_removed_and_unready_endpoints_make_room_for_ready_ones() {
    let mut service = Service::of(&[1, 2, 3]);
    service.follow(&export(&[1, 2], &[3]));
    assert!(service.plan(Some(&export(&[1, 2], &[3])), 0).is_empty());
    let wanted = export(&[1, 4, 5, 6], &[3]);
    assert_eq!(
        service.writes(&wanted, 0),
        [
            "Urgent: 10.0.0.2 -> nothing",
            "Change: unready 10.0.0.3 -> nothing"
        ]
    );
    service.follow_within(&wanted, 3);
    assert_eq!(service.ready_keys(), ready_keys(&export(&[1, 4, 5], &[])));
    assert_eq!(service.plan(Some(&wanted), 0).unplaced, 1);
}

#[test]
fn a_page_gets_the_room_of_one_instance_and_of_an_unready_one_first() {
    for (ready, unready, write, unplaced) in [
        (&[2][..], &[1][..], "Change: unready 10.0.0.1 -> nothing", 0),
        (&[1, 2], &[], "Urgent: 10.0.0.2 -> nothing", 1),
        (&[], &[], "Change: placeholder -> nothing", 1),
    ] {
        let (mut service, wanted) = (
            Service::of(&[ready, unready].concat()),
            export(ready, unready),
        );
        service.follow(&wanted);
        service.gives_one_up = true;
        assert_eq!(service.writes(&wanted, 0), [write]);
        assert_eq!(service.plan(Some(&wanted), 0).unplaced, unplaced);
    }
}

#[test]
fn one_instance_is_written_again_to_show_that_the_pages_are_out_of_date() {
    let (mut service, wanted) = (Service::of(&[1, 2, 3]), export(&[1, 2, 3], &[]));
    service.least_stamp = 50;
    let writes = service.plan(Some(&wanted), ROOMY).writes;
    assert_eq!(writes.len(), 1);
    assert_eq!(writes[0].content, service.instances[&writes[0].id]);
    for changed in [export(&[1, 2, 3, 4], &[]), export(&[1, 2], &[3])] {
        assert_eq!(service.plan(Some(&changed), ROOMY).writes.len(), 1);
    }
    service.stamps.insert(service.id_of(2), 50);
    assert!(service.plan(Some(&wanted), ROOMY).is_empty());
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
fn an_endpoint_whose_id_is_blocked_moves_to_another_before_the_old_one_goes() {
    let (mut service, wanted) = (Service::of(&[1]), export(&[1], &[]));
    let blocked = service.id_of(1);
    service.unusable.insert(blocked.clone());
    assert_eq!(
        service.writes(&wanted, ROOMY),
        ["Change: nothing -> 10.0.0.1"]
    );
    service.follow(&wanted);
    service.follow(&wanted);
    assert_eq!(service.instances.len(), 1);
    assert_ne!(service.id_of(1), blocked);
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
    service.pending.insert(shown.clone());
    assert_eq!(removed(&service), []);
    service.pending.remove("rewritten");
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
    service.unusable.insert(id.clone());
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
                // What stayed for its replacement goes now.
                service.follow(&wanted);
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
            service.follow_within(&wanted, quota);
            let (held, ready) = (service.ready_keys(), ready_keys(&wanted));
            assert!(held.is_subset(&ready));
            assert_eq!(held.len(), ready.len().min(quota));
            let rest = service.plan(Some(&wanted), quota - service.instances.len());
            assert_eq!(rest.unplaced, ready.len() - held.len());
        }
    });
}

#[test]
fn an_id_is_never_given_to_another_endpoint() {
    for_seeds(100, |random| {
        let (mut service, mut holders) = (Service::default(), BTreeMap::new());
        for _ in 0..12 {
            let spec = random::spec(random);
            let wanted = random::export(random, spec, 3);
            let mut some = || {
                service
                    .instances
                    .keys()
                    .filter(|_| random.u8(..4) == 0)
                    .cloned()
                    .collect()
            };
            let sets = [some(), some(), some(), some()];
            [
                service.unseen,
                service.pending,
                service.uncertain,
                service.unusable,
            ] = sets;
            (service.gives_one_up, service.is_in_dns) = (random.u8(..6) == 0, random.u8(..6) == 0);
            for write in service.plan(Some(&wanted), random.usize(..6)).writes {
                if let Some(content) = &write.content {
                    assert!(!service.unusable.contains(&write.id));
                    let holder = holders.entry(write.id.clone()).or_insert(content.key());
                    assert_eq!(*holder, content.key());
                }
                service.apply(&write);
            }
        }
    });
}
