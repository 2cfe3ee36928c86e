//! What the unit tests of the subcommands read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;

use super::context::Site;
use super::deployment::ControllerDeployment;
use super::read::{Clusterset, Instances};
use super::settings::ControllerSettings;
use crate::cloudmap::Discovered;
use crate::config::subcommands::RunFlags;
use crate::model::format::RawInstance;
use crate::model::peers::Probe;
use crate::model::{ClustersetId, Identity, Layout, Liveness, ServiceKey, Source, Writer};

pub(crate) const NOW: u64 = 1_800_000_000_000;

pub(crate) fn clusterset() -> ClustersetId {
    "prod".parse().unwrap()
}

pub(crate) fn web() -> ServiceKey {
    "shop/web".parse().unwrap()
}

pub(crate) fn identity(cluster: &str, uid: &str) -> Identity {
    Identity {
        cluster: cluster.parse().unwrap(),
        clusterset: clusterset(),
        uid: uid.into(),
    }
}

/// An empty UID stands for the AWS controller.
pub(crate) fn source(cluster: &str, uid: &str) -> Source {
    Source {
        cluster: cluster.parse().unwrap(),
        writer: if uid.is_empty() {
            Writer::AwsController
        } else {
            Writer::Uid(uid.into())
        },
    }
}

pub(crate) fn with(mut raw: RawInstance, pairs: &[(&str, &str)]) -> RawInstance {
    raw.attributes.extend(
        pairs
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string())),
    );
    raw
}

fn instance(id: String, pairs: &[(&str, &str)]) -> RawInstance {
    with(
        RawInstance {
            id,
            attributes: BTreeMap::new(),
        },
        pairs,
    )
}

pub(crate) fn beacon(cluster: &str, uid: &str, heartbeat: u64, written: u64) -> RawInstance {
    instance(
        identity(cluster, uid).beacon_id(),
        &[
            ("MCS_BEACON", "1"),
            ("CLUSTER_ID", cluster),
            ("MCS_CLUSTERSET_ID", "prod"),
            ("MCS_UID", uid),
            ("MCS_CLAIMED", "1"),
            ("MCS_EPOCH", "1"),
            ("MCS_HEARTBEAT", &heartbeat.to_string()),
            ("MCS_INTERVAL", "15000"),
            ("MCS_SEQUENCE", "0"),
            ("MCS_FORGOTTEN", "0"),
            ("MCS_WRITTEN", &written.to_string()),
        ],
    )
}

/// A clusterset with these instances in its feed, and no service.
pub(crate) fn read_feed(instances: Vec<RawInstance>) -> Clusterset {
    let mut probe = Probe::new(true);
    probe.observe(&instances, Instant::now(), NOW);
    let feed = Discovered {
        instances,
        ..Discovered::default()
    };
    Clusterset::new(feed, probe, None)
}

/// A clusterset whose one service is `shop/web`. The beacons name no pages, and claimed their ids in this order.
pub(crate) fn read(beacons: &[(&str, &str, Liveness)], records: &[RawInstance]) -> Clusterset {
    let aged = |(claimed, (cluster, uid, liveness)): (usize, &(&str, &str, Liveness))| {
        let age = Duration::from_secs(match liveness {
            Liveness::Live => 0,
            Liveness::Unproven => 60,
            Liveness::Stale => 3600,
        });
        let beacon = beacon(cluster, uid, 1, NOW - age.as_millis() as u64);
        with(beacon, &[("MCS_CLAIMED", &(claimed + 1).to_string())])
    };
    let mut set = read_feed(beacons.iter().enumerate().map(aged).collect());
    let instances = Instances::decode(records, &clusterset(), &[]);
    set.resolve([(web(), instances)].into(), None);
    set
}

/// A ready pod at the port `http`. Without a UID, as the AWS controller writes it.
pub(crate) fn record(cluster: &str, uid: &str, address: &str) -> RawInstance {
    let plain = instance(
        format!("{}{address}", identity(cluster, uid).id_prefix()),
        &[
            ("AWS_INSTANCE_IPV4", address),
            ("AWS_INSTANCE_PORT", "8080"),
            ("CLUSTER_ID", cluster),
            ("CLUSTERSET_ID", "prod"),
            ("NODENAME", "node"),
            ("READY", "true"),
            ("SERVICE_EXPORT_CREATION_TIMESTAMP", "1000"),
            ("SERVICE_PORT", "80"),
            ("SERVICE_PORT_NAME", "http"),
            ("SERVICE_PROTOCOL", "TCP"),
            ("SERVICE_TARGET_PORT", "8080"),
            ("SERVICE_TYPE", "ClusterSetIP"),
        ],
    );
    if uid.is_empty() {
        return plain;
    }
    let port = json!({"name": "http", "protocol": "TCP", "port": 80});
    let spec =
        json!({"type": "ClusterSetIP", "created": 1000, "ports": [port], "ipFamilies": ["IPv4"]});
    with(plain, &[("MCS_SPEC", &format!("1;{uid};1;{spec}"))])
}

/// With these fields of its spec replaced.
pub(crate) fn with_spec(raw: RawInstance, changes: &serde_json::Value) -> RawInstance {
    let (header, spec) = raw.attributes["MCS_SPEC"].rsplit_once(';').unwrap();
    let mut spec: serde_json::Map<_, _> = serde_json::from_str(spec).unwrap();
    spec.extend(changes.as_object().unwrap().clone());
    let text = format!("{header};{}", json!(spec));
    with(raw, &[("MCS_SPEC", &text)])
}

pub(crate) fn not_ready(mut raw: RawInstance) -> RawInstance {
    raw.attributes.remove("CLUSTERSET_ID");
    with(raw, &[("MCS_CLUSTERSET_ID", "prod"), ("READY", "false")])
}

pub(crate) fn site() -> Site {
    Site {
        clusterset: Some(clusterset()),
        cluster: None,
        account: None,
        region: None,
        layout: Layout::PerNamespace,
        settings_from: None,
        other_role: None,
    }
}

pub(crate) fn settings() -> ControllerSettings {
    ControllerSettings::new(&RunFlags::default(), None)
}

pub(crate) fn installed(variables: &[(&str, &str)], arguments: &[&str]) -> ControllerDeployment {
    let env: Vec<_> = variables
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    let deployment = json!({
        "metadata": {"namespace": "mcs", "name": "cloudmap-mcs"},
        "spec": {"selector": {}, "template": {"spec": {"containers": [{"name": "controller", "env": env, "args": arguments}]}}},
        "status": {"readyReplicas": 1},
    });
    ControllerDeployment::of(&serde_json::from_value(deployment).unwrap()).unwrap()
}
