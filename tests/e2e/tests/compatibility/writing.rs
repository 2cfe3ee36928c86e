//! Today's binary stores the records, pages and objects that each release since 0.2.0 stored.

use anyhow::Result;
use mcs_lab::Lab;

use crate::golden;
use crate::scenario::{self, Storage};
use crate::stored;

/// What it stored is read, but it never runs beside today's binary.
const ONLY_READ: &str = "0.1.0";

async fn it_stores_the_same(storage: Storage) -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let controllers = scenario::start(&lab, storage, &[]).await?;
    scenario::play(&lab, &controllers).await?;
    // One Lease is then released, and one held.
    controllers[0].terminate().await?;
    let observe = async || stored::read(&lab).await;
    let name = storage.fixture();
    if let Some(release) = golden::capturing() {
        golden::capture(&release, name, &observe().await?)?;
    }
    let mut fixtures = golden::fixtures(name)?;
    fixtures.retain(|(release, _)| release != ONLY_READ);
    golden::await_match_with(fixtures, name, stored::comparable, observe).await?;

    // Release 0.2.0 had pages only when packed. They are the same beside a mirror, in either layout.
    let name = Storage::Packed.fixture();
    golden::await_match_with(golden::fixtures(name)?, name, stored::pages, observe).await
}

#[tokio::test]
async fn it_stores_the_same_records_pages_beacons_and_objects() -> Result<()> {
    it_stores_the_same(Storage::PerNamespace).await
}

#[tokio::test]
async fn it_stores_the_same_in_a_single_namespace() -> Result<()> {
    it_stores_the_same(Storage::Single).await
}

#[tokio::test]
async fn it_stores_the_same_when_packed() -> Result<()> {
    it_stores_the_same(Storage::Packed).await
}
