use serde_json::{Value, json};

use super::*;
use crate::cluster::Projection;
use crate::diagnose::doctor::Finding;
use crate::diagnose::fixtures::*;
use crate::diagnose::status::compare::tests::here;
use crate::diagnose::summary;
use crate::model::Mode;
use crate::model::format::RawInstance;
use crate::model::import::objects::ImportedSlice;

/// Cluster a, which imports one ready pod of cluster b.
struct Case {
    here: LocalObjects,
    instances: Option<Vec<RawInstance>>,
}

fn import(changes: Value) -> Option<ImportObject> {
    let mut spec = json!({"type": "ClusterSetIP", "ips": ["172.16.0.1"], "ports": [{"name": "http", "port": 80}]});
    for (field, value) in changes.as_object().unwrap() {
        spec[field] = value.clone();
    }
    let labels = json!({"app.kubernetes.io/managed-by": "cloudmap-mcs"});
    let import = json!({"metadata": {"labels": labels}, "spec": spec});
    ImportObject::project(&serde_json::from_value(import).unwrap())
}

impl Case {
    fn new() -> Self {
        let slice = json!({
            "metadata": {"labels": {
                "endpointslice.kubernetes.io/managed-by": "cloudmap-mcs",
                "multicluster.kubernetes.io/service-name": "web",
                "multicluster.kubernetes.io/source-cluster": "b",
            }},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": [{"addresses": ["10.1.0.1"], "conditions": {"ready": true}}],
        });
        let slice = ImportedSlice::project(&serde_json::from_value(slice).unwrap());
        let mut here = here(Mode::Both);
        here.objects.import = import(json!({}));
        here.objects.slices.push(slice.unwrap());
        here.objects.derived_ips.push("172.16.0.1".parse().unwrap());
        Self {
            here,
            instances: Some(vec![record("b", "v", "10.1.0.1")]),
        }
    }

    fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.here.objects.slices[0].content.endpoints[0].endpoint
    }

    fn verdict(&self) -> Verdict {
        let set = self.instances.as_deref().map(|records| read(&[], records));
        let stored = set.as_ref().map(|set| &set.services[&web()]);
        let service = stored.and_then(|stored| summary::service(&web(), stored, 0.1));
        let cloud_map = stored.map(|stored| InCloudMap {
            service: service.as_ref(),
            instances: stored.instances.counts.total,
            agrees: true,
        });
        Verdict::of(&self.here, cloud_map)
    }
}

#[track_caller]
fn expect(flows: bool, reason: &str, words: &str, change: impl FnOnce(&mut Case)) {
    let mut case = Case::new();
    change(&mut case);
    let verdict = case.verdict();
    assert_eq!(
        (verdict.flows, verdict.reason),
        (Some(flows), reason),
        "{verdict}"
    );
    assert!(verdict.to_string().contains(words), "{verdict}");
    assert_eq!(verdict.remedy.is_none(), reason == "Ready", "{verdict}");
}

#[test]
fn a_missing_import_is_explained_by_its_first_cause() {
    expect(false, "NoImport", "doctor", |case| {
        case.here.objects.import = None
    });
    expect(false, "ExportOnly", "--mode=export", |case| {
        case.here = here(Mode::Export);
    });
    for (in_scope, reason) in [(None, "NoNamespace"), (Some(false), "NamespaceExcluded")] {
        expect(false, reason, "namespace shop", |case| {
            (case.here.objects.import, case.here.in_scope) = (None, in_scope);
        });
    }
    expect(false, "NotExported", "Check the name", |case| {
        (case.here.objects.import, case.here.in_scope) = (None, None);
        case.instances = Some(Vec::new());
    });
    expect(false, "InvalidExport", "No Service of this name", |case| {
        (case.here.objects.import, case.instances) = (None, Some(Vec::new()));
        case.here.objects.export = Some((Default::default(), Err(Invalid::NoService)));
    });
    // An unread Cloud Map is not an empty one.
    expect(false, "NoImport", "doctor", |case| {
        (case.here.objects.import, case.instances) = (None, None);
    });
}

#[test]
fn an_import_that_leads_nowhere_stops_traffic() {
    expect(false, "ImportIncomplete", "no derived Service", |case| {
        case.here.objects.derived_ips.clear();
    });
    expect(false, "ImportIncomplete", "no ready endpoint", |case| {
        case.here.objects.slices[0].content.family = IpFamily::V6;
    });
    expect(false, "NoEndpoints", "exported by cluster b", |case| {
        case.endpoint().ready = false;
        case.instances = Some(vec![not_ready(record("b", "v", "10.1.0.1"))]);
    });
    expect(false, "ImportOutdated", "no longer report", |case| {
        case.instances = Some(vec![record("b", "v", "10.1.0.2")]);
    });
    expect(
        false,
        "NoDns",
        "too old. Only its IP works, 172.16.0.1. Upgrade.",
        |case| {
            case.here.objects.dns = Some(Finding::fail("too old", "Upgrade"));
        },
    );
}

#[test]
fn a_node_local_service_is_reached_only_on_this_clusters_nodes() {
    let local = || import(json!({"internalTrafficPolicy": "Local"}));
    expect(false, "NodeLocal", "all are in cluster b", |case| {
        case.here.objects.import = local();
    });
    expect(true, "NodeLocal", "only from pods on node-1", |case| {
        case.here.objects.import = local();
        (case.endpoint()).change_place(|place| place.node = Some("node-1".into()));
    });
    expect(true, "Ready", "1 endpoint", |case| {
        case.here.objects.import =
            import(json!({"internalTrafficPolicy": "Local", "type": "Headless", "ips": []}));
    });
}

#[test]
fn what_limits_traffic_without_stopping_it_is_said_too() {
    expect(true, "Ready", "shop/web: 1 endpoint in cluster b.", |_| {});
    expect(true, "CloudMapUnread", "out of date", |case| {
        case.instances = None
    });
    expect(true, "SilentCluster", "from cluster b", |case| {
        case.here.objects.slices[0].content.stale = true;
    });
    expect(true, "PortWithoutEndpoints", "admin:90/TCP", |case| {
        let ports = json!([{"name": "http", "port": 80}, {"name": "admin", "port": 90}]);
        case.here.objects.import = import(json!({"ports": ports}));
    });
    let shut_down = |case: &mut Case| {
        let endpoint = case.endpoint();
        (endpoint.ready, endpoint.serving, endpoint.terminating) = (false, true, true);
    };
    expect(true, "Terminating", "shutting down", shut_down);
    expect(false, "ImportIncomplete", "no ready endpoint", |case| {
        shut_down(case);
        case.here.objects.import = import(json!({"type": "Headless", "ips": []}));
    });
}

#[test]
fn another_controllers_import_is_not_judged() {
    let mut case = Case::new();
    case.here.objects.import.as_mut().unwrap().manager = Manager::Other;
    assert_eq!(case.verdict().flows, None);
}
