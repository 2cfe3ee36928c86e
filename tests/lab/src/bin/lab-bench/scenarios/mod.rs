//! The list of scenarios, and which of them share a set-up.

mod admission;
pub mod calls_at_rest;
mod churn;
mod dense_pages;
mod eviction;
mod kubernetes;
mod lost_cluster;
mod scale;
mod six_hundred;
mod tightest;
mod wide_service;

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
    #[value(name = "tight-600-exports", alias = "packed-600-exports")]
    TightSixHundred,
    /// Two clusters export the same 800 services
    #[value(alias = "packed-blue-and-green")]
    TightBlueAndGreen,
    /// One service of 5,000 endpoints
    #[value(alias = "packed-huge-service")]
    TightHugeService,
    /// 10,000 services with 100,000 endpoints (by name only)
    #[value(name = "tight-10000-services", alias = "packed-10000-services")]
    TightTenThousand,
    /// One service of 5,000 pods and 50 ports, at 4 writes a second
    WideService,
    /// A peer has 150 pages of 20,000 endpoints each, in a namespace that this cluster lacks
    DensePages,
    /// What the admission policy adds to creating a pod, at 600 exports in a namespace
    PodAdmission,
    /// A cluster's controller stops, its route breaks, or it dies, with real pods (root, Go)
    LostCluster,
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
    /// tight-* and wide-service: run at this share of the size, to try a scenario out
    #[arg(long, default_value_t = 100, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(5..=100))]
    size: u32,
}

impl Pacing {
    fn sized(&self, count: usize) -> usize {
        count * self.size as usize / 100
    }
}

impl Scenario {
    pub fn usual() -> Vec<Self> {
        let by_name_only = [
            Self::LongChurn,
            Self::TenTimesTheSize,
            Self::CallsAtRest,
            Self::TightTenThousand,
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

    /// Whether it runs within AWS's default quotas at 4 writes a second, in both formats.
    pub fn is_tight(self) -> bool {
        matches!(
            self,
            Self::RolloutUnderEviction
                | Self::TightSixHundred
                | Self::TightBlueAndGreen
                | Self::TightHugeService
                | Self::TightTenThousand
        )
    }

    /// The columns that must meet the targets.
    pub fn judged_in(self) -> &'static [Column] {
        if self.is_tight() {
            &[Column::Default, Column::Packed]
        } else {
            &[Column::Default]
        }
    }

    fn runs_in(self, column: Column) -> bool {
        match column {
            Column::Default => true,
            // These need pages: as instances they are far beyond the quotas.
            Column::Polling => !matches!(
                self,
                Self::TightSixHundred
                    | Self::TightBlueAndGreen
                    | Self::TightHugeService
                    | Self::TightTenThousand
                    | Self::WideService
                    | Self::DensePages
                    | Self::PodAdmission
                    | Self::LostCluster
            ),
            Column::Aws => matches!(self, Self::TwentyNineNamespaces | Self::SixHundredExports),
            Column::Packed | Column::Slow | Column::PackedSlow => self.is_tight(),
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
        Scenario::TightSixHundred => tightest::six_hundred(run, pacing).await,
        Scenario::TightBlueAndGreen => tightest::blue_and_green(run, pacing).await,
        Scenario::TightHugeService => tightest::huge_service(run, pacing).await,
        Scenario::TightTenThousand => tightest::ten_thousand(run, pacing).await,
        Scenario::WideService => wide_service::run(run, pacing).await,
        Scenario::LostCluster => lost_cluster::run(run).await,
        Scenario::PodAdmission => admission::run(run).await,
        Scenario::DensePages => dense_pages::run(run).await,
    });
}
