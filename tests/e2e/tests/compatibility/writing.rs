//! Today's binary stores what each release stored.

use anyhow::Result;
use mcs_lab::Lab;

use crate::golden;
use crate::scenario::{self, Layout};
use crate::stored;

async fn it_stores_the_same(layout: Layout) -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let controllers = scenario::start(&lab, layout, &[]).await?;
    scenario::play(&lab, &controllers).await?;
    // One Lease is then released, and one held.
    controllers[0].terminate().await?;
    let observe = async || stored::read(&lab).await;
    golden::await_match(layout.fixture(), stored::comparable, observe).await
}

#[tokio::test]
async fn it_stores_the_same_records_beacons_and_objects() -> Result<()> {
    it_stores_the_same(Layout::PerNamespace).await
}

#[tokio::test]
async fn it_stores_the_same_in_a_single_namespace() -> Result<()> {
    it_stores_the_same(Layout::Single).await
}
