//! How the controller runs: by the command's own flags, else by its Deployment's.

use std::time::Duration;

use super::deployment::ControllerDeployment;
use crate::config::flags::{DEFAULT_FAILOVER_MIN_SHARE, Switch};
use crate::config::subcommands::RunFlags;
use crate::model::format::Format;
use crate::model::health::PeerList;
use crate::model::policy::{ClusterFlags, Preference};
use crate::model::{Integrations, LabelSelector, Mode, NamespaceScope};

/// The settings that change what to expect of the controller.
#[derive(Clone, Debug)]
pub(crate) struct ControllerSettings {
    pub mode: Mode,
    pub change_feed: bool,
    pub is_packed: bool,
    pub scope: NamespaceScope,
    pub ignored_slice_managers: Vec<String>,
    pub integrations: Integrations,
    pub failover_min_share: f64,
    pub traffic: ClusterFlags,
    pub prefer: Option<Preference>,
    pub peers: PeerList,
    /// Absent if nothing tells.
    pub cluster_ttl: Option<Duration>,
    pub auto_export_selector: Option<LabelSelector>,
    pub confirmed_moves: Vec<String>,
    pub leader_elect: bool,
    pub lease_namespace: Option<String>,
}

impl ControllerSettings {
    pub(crate) fn new(flags: &RunFlags, installed: Option<&ControllerDeployment>) -> Self {
        let deployed = installed.map(|installed| &installed.flags.controller);
        // Both sets of flags have the same names, and no trait in common.
        macro_rules! flag {
            ($name:ident) => {
                (flags.$name.clone()).or_else(|| deployed?.$name.clone().into())
            };
        }
        macro_rules! list {
            ($name:ident) => {
                (deployed.filter(|_| flags.$name.is_empty()))
                    .map_or(flags.$name.clone(), |deployed| deployed.$name.clone())
            };
        }
        let mode = flag!(mode).unwrap_or(Mode::Both);
        let running = deployed.map(|deployed| deployed.integrations.running(mode));
        Self {
            mode,
            integrations: Integrations {
                external: !flags.external_namespaces.is_empty()
                    || running.is_some_and(|running| running.external),
                auto_export: flags.auto_export_selector.is_some() && mode.exports()
                    || running.is_some_and(|running| running.auto_export),
                selectors: (flags.write_selectors.map(|is_on| is_on && mode.exports()))
                    .unwrap_or(running.is_some_and(|running| running.selectors)),
            },
            change_feed: flag!(change_feed) != Some(Switch::Off),
            is_packed: flag!(cloud_map_format) == Some(Format::Packed),
            scope: NamespaceScope {
                selector: flag!(namespace_selector),
                excluded: list!(exclude_namespaces),
            },
            ignored_slice_managers: list!(ignore_slice_managers),
            failover_min_share: flag!(failover_min_share).unwrap_or(DEFAULT_FAILOVER_MIN_SHARE),
            traffic: ClusterFlags {
                drained: flag!(drained) == Some(true),
                weight: flag!(weight).unwrap_or_default(),
            },
            prefer: flag!(prefer),
            peers: PeerList::joined(&list!(peer)),
            cluster_ttl: flag!(cluster_ttl),
            auto_export_selector: (flags.auto_export_selector.clone())
                .or_else(|| deployed?.integrations.auto_export_selector.clone()),
            confirmed_moves: list!(confirm_move_from),
            leader_elect: flag!(leader_elect) == Some(true),
            lease_namespace: flag!(leader_election_namespace)
                .or_else(|| Some(installed?.namespace.clone())),
        }
    }
}
