use futures::channel::mpsc::unbounded;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_runtime::watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
use serde_json::json;

use super::*;

#[derive(Debug, PartialEq)]
struct Text(String);

impl Projection for Text {
    type Object = ConfigMap;

    fn project(object: &ConfigMap) -> Option<Self> {
        let text = object.data.as_ref()?.get("text")?;
        (!text.is_empty()).then(|| Self(text.clone()))
    }

    fn service(_: &ConfigMap) -> Option<&str> {
        Some("web")
    }
}

fn object(name: &str, version: u64, text: &str) -> ConfigMap {
    let metadata =
        json!({"namespace": "demo", "name": name, "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata, "data": {"text": text}})).unwrap()
}

fn texts(store: &Store<Text>) -> Vec<String> {
    let members = store.of_service(&ServiceKey::unchecked("demo", "web"));
    members.iter().map(|text| text.0.clone()).collect()
}

/// Starts the store's reflector, and returns a function that passes one event through it.
fn watch(store: &Store<Text>) -> impl FnMut(Event<ConfigMap>) {
    let (sender, events) = unbounded();
    let mut reflector = store.reflect(events.boxed());
    move |event| {
        sender.unbounded_send(Arc::new(event)).unwrap();
        assert_eq!((&mut reflector).now_or_never(), None);
    }
}

#[test]
fn a_list_counts_only_once_it_is_whole() {
    let store = Store::default();
    let mut deliver = watch(&store);
    deliver(Apply(object("a", 1, "old")));
    deliver(Init);
    deliver(InitApply(object("web", 2, "new")));
    assert_eq!(texts(&store), ["old"]);
    deliver(InitDone);
    assert_eq!(texts(&store), ["new"]);
}

#[test]
fn a_late_event_does_not_undo_a_write() {
    let store = Store::default();
    let mut deliver = watch(&store);
    store.written(&object("a", 5, "ours"));
    deliver(Apply(object("a", 4, "earlier")));
    assert_eq!(texts(&store), ["ours"]);
    deliver(Apply(object("a", 6, "later")));
    assert_eq!(texts(&store), ["later"]);
}

#[test]
fn a_late_answer_does_not_bring_back_a_deleted_object() {
    let store = Store::default();
    watch(&store)(Delete(object("a", 6, "ours")));
    store.written(&object("a", 5, "ours"));
    assert!(store.is_empty());
}

#[test]
fn a_late_event_does_not_undo_a_deletion() {
    let store = Store::default();
    let mut deliver = watch(&store);
    store.written(&object("a", 5, "ours"));
    store.deleted(&ServiceKey::unchecked("demo", "a"), |_| true);
    deliver(Apply(object("a", 5, "ours")));
    deliver(Apply(object("b", 6, "other")));
    assert_eq!(texts(&store), ["other"]);
    deliver(Delete(object("a", 7, "ours")));
    assert!(store.state.lock().written.is_empty());
}

#[test]
fn the_reflector_alone_holds_what_the_watch_has_delivered() {
    let store = Store::default();
    let mut deliver = watch(&store);
    for (version, name) in (1..).zip(["c", "a", "d", "b"]) {
        store.written(&object(name, version, name));
        deliver(Apply(object(name, version, name)));
    }
    deliver(Apply(object("d", 5, "")));
    assert_eq!(texts(&store), ["a", "b", "c"]);
    let state = store.state.lock();
    assert_eq!((state.reflected.len(), state.written.len()), (3, 0));
}

#[test]
fn subscribers_are_called_only_for_changes_to_the_projection() {
    let (store, calls) = (Store::default(), Arc::new(Mutex::new(Vec::new())));
    let mut deliver = watch(&store);
    let log = calls.clone();
    let subscriber: Subscriber = Arc::new(move |change| log.lock().push(change.by_us));
    store.subscribe(&subscriber);
    deliver(Apply(object("a", 1, "one")));
    deliver(Apply(object("a", 2, "one")));
    store.written(&object("a", 3, "two"));
    deliver(Apply(object("a", 3, "two")));
    assert_eq!(*calls.lock(), [false, true]);
}
