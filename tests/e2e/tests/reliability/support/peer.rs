//! The records of a cluster that the test plays itself, for what no real controller would write.

use cloudmap_sim::Attributes;
use mcs_e2e::records::{attributes, aws_controller_record};
use mcs_lab::CLUSTERSET;

pub struct Peer {
    pub id: &'static str,
    /// What its clock shows, in Unix milliseconds.
    pub clock: u64,
}

impl Peer {
    pub const fn named(id: &'static str) -> Self {
        Self {
            id,
            clock: 1_700_000_000_000,
        }
    }

    /// A ready endpoint of the port `http`, with the AWS controller's attributes alone.
    pub fn plain_record(&self, address: &str) -> Attributes {
        aws_controller_record(self.id, address, self.clock)
    }

    /// The same endpoint as this release writes it.
    pub fn record(&self, address: &str) -> Attributes {
        let spec = serde_json::json!({
            "type": "ClusterSetIP",
            "created": self.clock,
            "ports": [{"name": "http", "protocol": "TCP", "port": 80}],
            "ipFamilies": ["IPv4"],
        });
        let mut record = self.plain_record(address);
        record.extend(attributes(&[
            ("MCS_SPEC", &format!("1;{};1;{spec}", self.uid())),
            ("MCS_STAMP", &self.clock.to_string()),
        ]));
        record
    }

    pub fn beacon(&self, heartbeat: u64) -> Attributes {
        attributes(&[
            ("MCS_BEACON", "1"),
            ("CLUSTER_ID", self.id),
            ("MCS_CLUSTERSET_ID", CLUSTERSET),
            ("MCS_UID", &self.uid()),
            ("MCS_CLAIMED", &self.clock.to_string()),
            ("MCS_EPOCH", &self.clock.to_string()),
            ("MCS_HEARTBEAT", &heartbeat.to_string()),
            ("MCS_INTERVAL", "1000"),
            ("MCS_SEQUENCE", "0"),
            ("MCS_FORGOTTEN", "0"),
        ])
    }

    pub fn uid(&self) -> String {
        format!("uid-of-{}", self.id)
    }
}
