//! Today's binary stores what each release stored.

use anyhow::Result;
use mcs_lab::Lab;

use crate::golden;
use crate::scenario::{self, Storage};
use crate::stored;

async fn it_stores_the_same(storage: Storage) -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let controllers = scenario::start(&lab, storage, &[]).await?;
    scenario::play(&lab, &controllers).await?;
    // One Lease is then released, and one held.
    controllers[0].terminate().await?;
    let observe = async || stored::read(&lab).await;
    golden::await_match(storage.fixture(), stored::comparable, observe).await
}

#[tokio::test]
async fn it_stores_the_same_records_beacons_and_objects() -> Result<()> {
    it_stores_the_same(Storage::PerNamespace).await
}

#[tokio::test]
async fn it_stores_the_same_in_a_single_namespace() -> Result<()> {
    it_stores_the_same(Storage::Single).await
}

#[tokio::test]
async fn it_stores_the_same_pages() -> Result<()> {
    it_stores_the_same(Storage::Packed).await
}
