//! The list of scenarios, and which of them share a set-up.

pub mod calls_at_rest;
mod churn;
mod eviction;
mod kubernetes;
mod packed;
mod scale;
mod six_hundred;

use std::fmt;

use clap::{Args, ValueEnum};

use crate::report::{Column, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Two clusters start together, each exporting from 29 namespaces
    #[value(name = "29-namespaces")]
    TwentyNineNamespaces,
    /// Cold start, rest, added delay, restart, memory and deletion at 600 exports
    #[value(name = "600-exports")]
    SixHundredExports,
    /// One service replaces 500 endpoints while others change
    Rollout,
    /// The controllers restart at 600 exports while every call takes 2 s
    SlowCloudMap,
    /// 600 imports appear at once with --kube-api-qps=20
    Burst,
    /// Five changes a second at 600 exports, for 20 minutes (by name only)
    LongChurn,
    /// Ten clusters with 60 services each share one account
    TenClusters,
    /// 6,000 exports over 30 namespaces (by name only)
    TenTimesTheSize,
    /// Each list page takes 11 s
    SlowApiServer,
    /// At rest, and probed every second
    Probed,
    /// 40,000 endpoints in 4,000 Services that are not exported
    LargeCluster,
    /// --mode=export and --mode=import
    OneSideOnly,
    /// 100 services roll at 4 writes a second while the leader is evicted
    RolloutUnderEviction,
    /// Calls at rest against the number of services; draws the plot (by name only)
    CallsAtRest,
    /// 600 exports with 2 ports in 60 namespaces, at 4 writes a second; then a zone fails
    #[value(name = "packed-600-exports")]
    PackedSixHundred,
    /// Two clusters export the same 800 services
    PackedBlueAndGreen,
    /// One service of 5,000 endpoints
    PackedHugeService,
    /// 10,000 services with 100,000 endpoints (by name only)
    #[value(name = "packed-10000-services")]
    PackedTenThousand,
}

/// Settings of single scenarios.
#[derive(Args)]
pub struct Pacing {
    /// rollout-under-eviction: how long a new pod is ready before an old one is deleted
    #[arg(long, default_value_t = 30, value_name = "SECONDS")]
    min_ready_seconds: u32,
    /// rollout-under-eviction: how long a deleted pod goes on serving
    #[arg(long, default_value_t = 30, value_name = "SECONDS")]
    pre_stop_seconds: u32,
    /// rollout-under-eviction: pods in each service
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10))]
    replicas: u32,
    /// long-churn: its length; the second and the last quarter are compared
    #[arg(long, default_value_t = 20, value_name = "MINUTES", value_parser = clap::value_parser!(u32).range(1..=120))]
    churn_minutes: u32,
    /// packed-*: run at this share of the size, to try a scenario out
    #[arg(long, default_value_t = 100, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(5..=100))]
    size: u32,
}

impl Scenario {
    pub fn usual() -> Vec<Self> {
        let by_name_only = [
            Self::LongChurn,
            Self::TenTimesTheSize,
            Self::CallsAtRest,
            Self::PackedTenThousand,
        ];
        Self::value_variants()
            .iter()
            .copied()
            .filter(|scenario| !by_name_only.contains(scenario))
            .collect()
    }

    /// The chosen scenarios in their usual order, with those that need 600 exports in one group.
    pub fn grouped_by_set_up(chosen: &[Self]) -> Vec<Vec<Self>> {
        let ordered: Vec<Self> = Self::value_variants()
            .iter()
            .copied()
            .filter(|one| chosen.contains(one))
            .collect();
        ordered
            .chunk_by(|one, next| one.needs_600_exports() && next.needs_600_exports())
            .map(<[Self]>::to_vec)
            .collect()
    }

    fn needs_600_exports(self) -> bool {
        matches!(
            self,
            Self::SixHundredExports
                | Self::Rollout
                | Self::SlowCloudMap
                | Self::Burst
                | Self::LongChurn
        )
    }

    /// The column that must meet the targets.
    pub fn judged_in(self) -> Column {
        match self {
            Self::RolloutUnderEviction
            | Self::PackedSixHundred
            | Self::PackedBlueAndGreen
            | Self::PackedHugeService
            | Self::PackedTenThousand => Column::Packed,
            _ => Column::Feed,
        }
    }

    fn runs_in(self, column: Column) -> bool {
        let is_packed = self.judged_in() == Column::Packed;
        match column {
            // The other packed scenarios are far beyond the quotas as instances.
            Column::Feed => {
                !is_packed || matches!(self, Self::RolloutUnderEviction | Self::PackedSixHundred)
            }
            Column::Polling => !is_packed || self == Self::RolloutUnderEviction,
            Column::Aws => matches!(self, Self::TwentyNineNamespaces | Self::SixHundredExports),
            Column::Packed | Column::PackedSlow => is_packed,
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}

/// Runs one group in one column. Figures and failures go to the report.
pub async fn run(group: &[Scenario], column: Column, pacing: &Pacing, report: &Report) {
    let group: Vec<Scenario> = group
        .iter()
        .copied()
        .filter(|scenario| scenario.runs_in(column))
        .collect();
    let Some(&first) = group.first() else { return };
    let run = report.run(first, column);
    run.conclude(match first {
        Scenario::SixHundredExports
        | Scenario::Rollout
        | Scenario::SlowCloudMap
        | Scenario::Burst
        | Scenario::LongChurn => six_hundred::run(&group, column, pacing, report).await,
        Scenario::TwentyNineNamespaces => scale::twenty_nine_namespaces(run).await,
        Scenario::TenClusters => scale::ten_clusters(run).await,
        Scenario::TenTimesTheSize => scale::ten_times_the_size(run).await,
        Scenario::SlowApiServer => kubernetes::slow_api_server(run).await,
        Scenario::Probed => kubernetes::probed(run).await,
        Scenario::LargeCluster => kubernetes::large_cluster(run).await,
        Scenario::OneSideOnly => kubernetes::one_side_only(run).await,
        Scenario::RolloutUnderEviction => eviction::run(run, pacing).await,
        Scenario::CallsAtRest => calls_at_rest::run(run).await,
        Scenario::PackedSixHundred => packed::six_hundred(run, pacing).await,
        Scenario::PackedBlueAndGreen => packed::blue_and_green(run, pacing).await,
        Scenario::PackedHugeService => packed::huge_service(run, pacing).await,
        Scenario::PackedTenThousand => packed::ten_thousand(run, pacing).await,
    });
}
