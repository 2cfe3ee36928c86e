//! Pages, filters, and the lag of the control plane.

use std::collections::BTreeSet;

use cloudmap_sim::{Attributes, NamespaceKind, OK, Switch};
use serde_json::{Value, json};

use crate::driver::{Driver, code, column, wait_ms};

/// One member of each item, page by page.
async fn pages(
    driver: &Driver,
    operation: &str,
    mut input: Value,
    member: &str,
) -> Vec<Vec<String>> {
    let mut pages = Vec::new();
    loop {
        let output = driver.ok(operation, input.clone()).await;
        pages.push(column(
            &output[operation.trim_start_matches("List")],
            member,
        ));
        match output.get("NextToken") {
            Some(token) => input["NextToken"] = token.clone(),
            None => return pages,
        }
    }
}

fn filter(name: &str, condition: &str, values: &[&str]) -> Value {
    json!({ "Filters": [{ "Name": name, "Condition": condition, "Values": values }] })
}

#[tokio::test(start_paused = true)]
async fn a_filtered_listing_pages_through_the_whole_account() {
    let east = Driver::fast();
    east.sim.configure(|config| config.page_size = 2);
    for n in 0..9 {
        east.sim.admin().create_service("blog", &format!("s{n}"));
    }
    let in_shop = filter("NAMESPACE_ID", "EQ", &[&east.namespace_id]);
    let listed = pages(&east, "ListServices", in_shop.clone(), "Name").await;
    assert_eq!((listed.len(), listed.concat()), (5, vec!["web".to_owned()]));
    assert_eq!(
        pages(
            &east.without(Switch::FilterAfterPaging),
            "ListServices",
            in_shop,
            "Name"
        )
        .await,
        [["web"]]
    );
}

#[tokio::test(start_paused = true)]
async fn six_thousand_services_are_each_listed_once_in_pages_of_a_hundred() {
    let east = Driver::fast();
    let admin = east.sim.admin();
    for n in 0..6_000 {
        let instances = (0..3).map(|id| (id.to_string(), Attributes::new()));
        admin.seed(&format!("n{}", n % 30), &format!("s{n}"), instances);
    }
    let listed = pages(&east, "ListServices", json!({}), "Name").await;
    assert_eq!((listed.len(), listed.concat().len()), (61, 6_001));
    assert_eq!(
        listed.concat().into_iter().collect::<BTreeSet<_>>().len(),
        6_001
    );
    for n in 0..6_000 {
        let service =
            json!({ "NamespaceName": format!("n{}", n % 30), "ServiceName": format!("s{n}") });
        assert_eq!(east.discovered(service).await.len(), 3);
    }
    assert_eq!(admin.instance_count(), 18_000);
}

#[tokio::test(start_paused = true)]
async fn namespaces_are_filtered_after_paging() {
    let east = Driver::fast();
    east.sim.configure(|config| config.page_size = 1);
    east.sim
        .admin()
        .add_namespace("shipping", NamespaceKind::PrivateDns);
    east.sim.admin().create_namespace("blog");
    for (input, expected) in [
        (filter("NAME", "EQ", &["blog"]), &["blog"][..]),
        (
            filter("HTTP_NAME", "BEGINS_WITH", &["sh"]),
            &["shipping", "shop"],
        ),
        (filter("TYPE", "EQ", &["DNS_PRIVATE"]), &["shipping"]),
        (filter("RESOURCE_OWNER", "EQ", &["OTHER_ACCOUNTS"]), &[]),
    ] {
        let listed = pages(&east, "ListNamespaces", input, "Name").await;
        let mut names = listed.concat();
        names.sort();
        assert_eq!(listed.len(), 3);
        assert_eq!(names, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn instances_and_operations_are_paged() {
    let east = Driver::fast();
    for id in ["a", "b", "c"] {
        east.add(id).await.unwrap();
    }
    let input = json!({ "ServiceId": east.service_id, "MaxResults": 2 });
    assert_eq!(
        pages(&east, "ListInstances", input, "Id").await,
        [vec!["a", "b"], vec!["c"]]
    );

    east.deregister("a").await.unwrap();
    east.sim.configure(|config| config.page_size = 1);
    for (input, count) in [
        (filter("TYPE", "EQ", &["DEREGISTER_INSTANCE"]), 1),
        (filter("STATUS", "IN", &["PENDING", "FAIL"]), 0),
        (filter("SERVICE_ID", "EQ", &[&east.service_id]), 4),
        (filter("NAMESPACE_ID", "EQ", &["ns-other"]), 0),
        (filter("UPDATE_DATE", "BETWEEN", &["0", "9999999999"]), 4),
    ] {
        let listed = pages(&east, "ListOperations", input, "Id").await;
        assert_eq!((listed.len(), listed.concat().len()), (4, count));
    }
}

#[tokio::test(start_paused = true)]
async fn bad_paging_and_filters_are_refused() {
    let east = Driver::fast();
    for input in [
        json!({ "MaxResults": 101 }),
        json!({ "MaxResults": 0 }),
        json!({ "NextToken": "junk" }),
        filter("NAME", "EQ", &["web"]),
        filter("NAMESPACE_ID", "IN", &["ns-1"]),
        filter("NAMESPACE_ID", "EQ", &["ns-1", "ns-2"]),
        filter("NAMESPACE_ID", "EQ", &[&"x".repeat(256)]),
    ] {
        assert_eq!(
            east.code("ListServices", input.clone()).await,
            "InvalidInput",
            "{input}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn lagging_lists_miss_what_is_new_and_keep_what_is_deleted() {
    let east = Driver::fast().with(Switch::LaggingLists);
    let id = east.create_service("cart").await.unwrap()["Service"]["Id"].clone();
    let cart = east.aimed_at(id.as_str().unwrap());
    cart.add("a").await.unwrap();
    east.create_namespace("blog").await.unwrap();
    east.delete_service().await.unwrap();
    wait_ms(9_999).await;
    assert_eq!(
        pages(&east, "ListServices", json!({}), "Name").await,
        [["web"]]
    );
    assert_eq!(
        pages(&east, "ListNamespaces", json!({}), "Name").await,
        [["shop"]]
    );
    assert_eq!(
        east.code("GetService", json!({ "Id": id })).await,
        "ServiceNotFound"
    );
    assert_eq!(
        east.discovered(json!({ "ServiceName": "cart" })).await,
        ["a"],
        "discovery has its own lag"
    );
    wait_ms(1).await;
    assert_eq!(
        pages(&east, "ListServices", json!({}), "Name").await,
        [["cart"]]
    );
    assert_eq!(
        pages(&east, "ListNamespaces", json!({}), "Name").await[0].len(),
        2
    );
    assert_eq!(code(cart.get_instance("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn a_service_recreated_while_its_deletion_lingers_stays_listed() {
    let east = Driver::fast().with(Switch::LaggingLists);
    east.delete_service().await.unwrap();
    wait_ms(1_000).await;
    east.create_service("web").await.unwrap();
    wait_ms(60_000).await;
    assert_eq!(
        pages(&east, "ListServices", json!({}), "Name").await,
        [["web"]]
    );
}
