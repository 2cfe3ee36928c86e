use super::*;
use crate::model::fixtures::{export, identity};

/// Runs `decide` for `shop/web` in the cluster `c0`, with no list of peers and no checks.
pub(crate) fn plainly<T>(decide: impl FnOnce(&mut Assessor) -> T) -> T {
    decide(&mut Assessor {
        key: &"shop/web".parse().unwrap(),
        own: &identity("c0").cluster,
        peers: &PeerList::default(),
        local: &|_| None,
        is_foreign: false,
        health: &mut Health::default(),
        now: Instant::now(),
    })
}

fn remote(cluster: &str, heartbeat: Heartbeat, address: &str) -> Export {
    let cluster = identity(cluster).cluster;
    let mut export = Export::local(&cluster, &export(&[1], &[]));
    export.local = false;
    export.members[0].owner = Arc::new(Owner::named(&cluster, heartbeat));
    export.members[0].target.endpoint.address = address.parse().unwrap();
    export
}

/// Why the export's endpoint is refused, and the reasons of the import's conditions.
fn assess(health: &mut Health, service: &str, export: Export) -> (Option<Reason>, Vec<String>) {
    let local =
        |address: IpAddr| (address == IpAddr::from([10, 1, 0, 9])).then_some(Reason::LocalPod);
    let mut assessor = Assessor {
        key: &format!("shop/{service}").parse().unwrap(),
        own: &identity("c0").cluster,
        peers: &"a=10.1.0.0/16,fd00::/16 b".parse().unwrap(),
        local: &local,
        is_foreign: false,
        health,
        now: Instant::now(),
    };
    let mut exports = [export];
    let conditions = assessor.assess(&mut exports, &[], &Existing::default());
    (
        exports[0].members[0].refused,
        conditions.into_iter().map(|one| one.reason).collect(),
    )
}

#[test]
fn an_address_that_leads_to_somebody_else_is_refused_and_never_dialled() {
    for (cluster, address, refused) in [
        ("a", "10.1.0.1", None),
        ("a", "10.2.0.1", Some(Reason::OutOfRange)),
        ("a", "10.1.0.9", Some(Reason::LocalPod)),
        ("a", "fd00:ec2::254", Some(Reason::NodeLocal)),
        ("a", "fd00:ec3::254", None),
        ("c", "10.1.0.1", Some(Reason::Unlisted)),
    ] {
        let mut health = Health::default();
        let found = assess(
            &mut health,
            "web",
            remote(cluster, Heartbeat::Live, address),
        );
        let reasons = Vec::from_iter(refused.map(|why| why.as_condition().to_owned()));
        assert_eq!(found, (refused, reasons), "{address}");
        let due = Checks::new(identity("c0").cluster).due(&health.directory, Instant::now());
        assert_eq!(due.len(), usize::from(refused.is_none()), "{address}");
    }
}

#[test]
fn of_two_clusters_with_one_address_the_silent_one_loses_it() {
    let mut health = Health::default();
    let of = |cluster, heartbeat| remote(cluster, heartbeat, "10.1.0.5");
    assert_eq!(
        assess(&mut health, "billing", of("a", Heartbeat::Live)),
        (None, vec![])
    );
    let shared = (None, vec!["SeveralClusters".to_owned()]);
    assert_eq!(
        assess(&mut health, "admin", of("b", Heartbeat::Live)),
        shared
    );
    assert!(health.affected.contains(&"shop/billing".parse().unwrap()));

    health.affected.clear();
    let (refused, _) = assess(&mut health, "billing", of("a", Heartbeat::Silent));
    assert_eq!(refused, Some(Reason::Reused));
    assert!(health.affected.contains(&"shop/admin".parse().unwrap()));
    assert_eq!(
        assess(&mut health, "admin", of("b", Heartbeat::Live)),
        (None, vec![])
    );

    health.affected.clear();
    assess(&mut health, "billing", of("a", Heartbeat::Silent));
    assert!(
        health.affected.is_empty(),
        "it would be reconciled for ever"
    );
}
