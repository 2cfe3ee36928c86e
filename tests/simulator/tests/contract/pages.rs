//! What the packed format assumes, beyond what instances do.

use crate::cloud::{Attributes, attributes};
use crate::session::contract;

const SERVICE: &str = "_pages.0123456789ab";
const GROUP: &str = "MCS_GROUP";
const BASE_64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// As large as an instance may be, with no address. Every value differs between versions.
fn page(group: usize, version: usize) -> Attributes {
    let mut page = attributes(&[(GROUP, &group.to_string())]);
    for piece in 0..5 {
        let key = format!("MCS_PAGE_{piece}");
        let used: usize = page
            .iter()
            .map(|(key, value)| key.len() + value.len())
            .sum();
        let length = (5_000 - used - key.len()).min(1_024);
        let text = BASE_64.chars().cycle().skip(version + piece).take(length);
        page.insert(key, text.collect());
    }
    page
}

#[tokio::test]
async fn a_read_shows_one_version_of_a_page_and_never_parts_of_two() {
    contract(async |cloud| {
        let service = cloud.service(SERVICE).await;
        let versions: Vec<_> = (0..4).map(|version| page(0, version)).collect();
        for (number, version) in versions.iter().enumerate() {
            cloud.register(&service, "page", version).await;
            let shown = async || {
                let found = cloud
                    .discover(&cloud.discovery(&service))
                    .await
                    .0
                    .remove("page")?;
                assert!(versions[..=number].contains(&found), "{found:?}");
                (found == *version).then_some(())
            };
            cloud.eventually("the page to show", shown).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_query_returns_exactly_one_group_as_its_pages_are_now() {
    contract(async |cloud| {
        let service = cloud.service(SERVICE).await;
        let group = async |number: &str| {
            let query = cloud.discovery(&service).query_parameters(GROUP, number);
            cloud.discover(&query).await.0
        };
        let [one, ten, moved] = [page(1, 0), page(10, 0), page(1, 1)];
        cloud.register(&service, "a", &one).await;
        cloud.register(&service, "b", &ten).await;
        cloud.shows(&service, &[("a", &one), ("b", &ten)]).await;
        assert_eq!(group("1").await, [("a".into(), one.clone())].into());
        assert!(group("2").await.is_empty());

        cloud.register(&service, "b", &moved).await;
        cloud.shows(&service, &[("a", &one), ("b", &moved)]).await;
        assert_eq!(group("1").await.len(), 2);
        assert!(group("10").await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_reply_of_256_kib_comes_whole() {
    contract(async |cloud| {
        let service = cloud.service(SERVICE).await;
        let pages: Vec<_> = (0..53).map(|n| (n.to_string(), page(n % 32, n))).collect();
        for (id, page) in &pages {
            cloud.register(&service, id, page).await;
        }
        let expected: Vec<_> = pages.iter().map(|(id, page)| (id.as_str(), page)).collect();
        cloud.shows(&service, &expected).await;
    })
    .await;
}

#[tokio::test]
async fn the_id_of_a_deregistered_page_can_be_used_again() {
    contract(async |cloud| {
        let service = cloud.service(SERVICE).await;
        let (old, new) = (page(0, 0), page(0, 1));
        cloud.register(&service, "page", &old).await;
        cloud.shows(&service, &[("page", &old)]).await;
        cloud.deregister(&service, "page").await;
        cloud.shows(&service, &[]).await;
        cloud.register(&service, "page", &new).await;
        cloud.shows(&service, &[("page", &new)]).await;
    })
    .await;
}
