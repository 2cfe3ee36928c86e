//! `prune`: the one command that removes what another cluster wrote.

mod cluster;
mod empty;
mod plan;
mod remover;
mod report;

use std::process::ExitCode;

use anyhow::Result;

use super::context::Context;
use super::output::print;
use crate::config::subcommands::{PruneFlags, RunFlags};
use plan::Selection;
use remover::Remover;
use report::PruneReport;

pub(crate) async fn prune(flags: &PruneFlags) -> Result<ExitCode> {
    print(flags.shared.output, run(flags).await)
}

async fn run(flags: &PruneFlags) -> Result<PruneReport> {
    let context = Context::find(&flags.shared, &RunFlags::default(), false).await?;
    let (access, site) = context.open().await?;
    let (reader, mut report) = (context.reader(&access)?, PruneReport::new(site, !flags.yes));
    let remover = Remover::new(&access, flags.shared.timeout);
    match &flags.cluster {
        Some(cluster) => {
            let selection = Selection {
                cluster,
                clusterset: reader.clusterset,
                for_rollback: flags.for_rollback,
                force: flags.force,
            };
            cluster::prune(&selection, reader, &remover, &mut report).await?;
        }
        None => empty::prune(reader, &remover, &mut report).await?,
    }
    Ok(report)
}
