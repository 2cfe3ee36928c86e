//! What the AWS controller writes and reads. `manual` holds these against the real one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::Attributes;
pub use mcs_e2e::records::{AWS_NAMESPACE, LEASE, hold_lease};
use mcs_lab::api::text;
use mcs_lab::{CLUSTERSET, Cluster, Endpoint, Kind, Lab, split_key};
use serde_json::{Value, json};

pub const AWS_CONTROLLER: &str = "aws-cloud-map-mcs-controller-for-k8s";
pub const FINALIZER: &str = "multicluster.k8s.aws/service-export-finalizer";
pub const MCS_SERVICE: &str = "multicluster.kubernetes.io/service-name";
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";
pub const SLICE_SERVICE: &str = "kubernetes.io/service-name";
pub const SLICE_MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

pub fn instance_id(endpoint: &Endpoint) -> String {
    format!("tcp-{}-8080", endpoint.address.replace('.', "_"))
}

/// An endpoint of the lab's usual Service, whose port `http` leads from 80 to 8080.
pub fn instance(cluster: &str, endpoint: &Endpoint, service_type: &str) -> Attributes {
    [
        ("AWS_INSTANCE_IPV4", endpoint.address.as_str()),
        ("AWS_INSTANCE_PORT", "8080"),
        ("CLUSTERSET_ID", CLUSTERSET),
        ("CLUSTER_ID", cluster),
        ("ENDPOINT_PORT_NAME", "http"),
        ("ENDPOINT_PROTOCOL", "TCP"),
        ("HOSTNAME", ""),
        ("K8S_CONTROLLER", &format!("{AWS_CONTROLLER} 0.3.1")),
        ("NODENAME", ""),
        ("READY", &endpoint.ready.to_string()),
        ("SERVICE_EXPORT_CREATION_TIMESTAMP", "1700000000000"),
        ("SERVICE_PORT", "80"),
        ("SERVICE_PORT_NAME", "http"),
        ("SERVICE_PROTOCOL", "TCP"),
        ("SERVICE_TARGET_PORT", "8080"),
        ("SERVICE_TYPE", service_type),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
    .into()
}

/// Makes Cloud Map hold exactly these instances of `cluster`, as its AWS controller would.
pub fn publish(lab: &Lab, key: &str, cluster: &str, endpoints: &[Endpoint]) -> Result<()> {
    publish_as(lab, key, cluster, endpoints, "ClusterSetIP")
}

pub fn publish_as(
    lab: &Lab,
    key: &str,
    cluster: &str,
    endpoints: &[Endpoint],
    service_type: &str,
) -> Result<()> {
    let (admin, (namespace, name)) = (lab.cloud_map.admin(), split_key(key)?);
    let wanted: BTreeMap<_, _> = endpoints
        .iter()
        .map(|one| (instance_id(one), instance(cluster, one, service_type)))
        .collect();
    admin.seed(namespace, name, wanted.clone());
    for (id, attributes) in admin.instances(namespace, name) {
        if attributes["CLUSTER_ID"] == cluster && !wanted.contains_key(&id) {
            admin.remove_instance(namespace, name, &id);
        }
    }
    Ok(())
}

fn owned_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

/// A Service with these endpoints, exported as the AWS controller leaves it.
pub async fn export(cluster: &Cluster, key: &str, endpoints: &[Endpoint]) -> Result<()> {
    let (namespace, name) = split_key(key)?;
    cluster
        .create_service_with_endpoints(key, endpoints)
        .await?;
    let service = cluster.get(Kind::SERVICE, namespace, name).await?;
    let metadata = json!({"finalizers": [FINALIZER], "ownerReferences": owned_by(&service)});
    cluster
        .export_with(key, json!({"metadata": metadata}))
        .await
        .map(drop)
}

/// An import with one derived Service and one slice for each source cluster. Returns the import.
pub async fn import(
    cluster: &Cluster,
    key: &str,
    service_type: &str,
    sources: &[(&str, &[Endpoint])],
) -> Result<Value> {
    let (namespace, name) = split_key(key)?;
    // The real name ends in a hash of these two and the namespace.
    let derived = |source: &str| format!("imported-{name}{source}");
    let listed: Value = sources
        .iter()
        .map(|(source, _)| json!({"cluster": source, "derived-service": derived(source)}))
        .collect();
    let import = json!({
        "metadata": {"name": name, "annotations": {"multicluster.k8s.aws/derived-service": listed.to_string()}},
        "spec": {"type": service_type, "ports": [{"name": "http", "port": 80, "protocol": "TCP"}]},
    });
    let import = cluster.create(Kind::IMPORT, namespace, &import).await?;
    let mut ips = Vec::new();
    for (source, endpoints) in sources {
        let service = json!({
            "metadata": {
                "name": derived(source),
                "labels": {MCS_SERVICE: name, SOURCE_CLUSTER: source},
                "ownerReferences": owned_by(&import),
            },
            "spec": {
                "clusterIP": (service_type == "Headless").then_some("None"),
                "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
            },
        });
        let service = cluster.create(Kind::SERVICE, namespace, &service).await?;
        ips.push(text(&service["spec"]["clusterIP"]));
        let target = json!({"kind": "Service", "namespace": namespace, "name": derived(source)});
        let endpoint = |one: &Endpoint| json!({"addresses": [one.address], "conditions": {"ready": one.ready}, "targetRef": target});
        let slice = json!({
            "metadata": {
                "generateName": format!("{}-", derived(source)),
                "labels": {
                    MCS_SERVICE: name,
                    SOURCE_CLUSTER: source,
                    SLICE_SERVICE: derived(source),
                    SLICE_MANAGED_BY: AWS_CONTROLLER,
                },
                "ownerReferences": owned_by(&service),
            },
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080, "protocol": "TCP"}],
            "endpoints": endpoints.iter().map(endpoint).collect::<Value>(),
        });
        cluster.create(Kind::SLICE, namespace, &slice).await?;
    }
    let ips = json!({"spec": {"ips": ips}});
    cluster.patch(Kind::IMPORT, namespace, name, &ips).await
}

/// What the AWS controller's query returns for a service, each as `address port-name:port`, sorted.
///
/// Fails on whatever that controller would mishandle.
pub fn visible(lab: &Lab, key: &str) -> Result<Vec<String>> {
    let (mut routes, mut families) = (Vec::new(), BTreeMap::new());
    let (mut ports, mut names) = (BTreeMap::new(), BTreeMap::new());
    for found in lab.instances(key)? {
        let optional = |key: &str| found.attributes.get(key).cloned();
        let required = |key: &str| optional(key).with_context(|| format!("{found:?} lacks {key}"));
        if optional("CLUSTERSET_ID").as_deref() != Some(CLUSTERSET) {
            continue;
        }
        for key in [
            "ENDPOINT_PROTOCOL",
            "SERVICE_PORT_NAME",
            "SERVICE_PROTOCOL",
            "SERVICE_TARGET_PORT",
            "SERVICE_TYPE",
        ] {
            required(key)?;
        }
        required("SERVICE_PORT")?.parse::<u16>()?;
        required("SERVICE_EXPORT_CREATION_TIMESTAMP")?.parse::<i64>()?;
        ensure!(
            required("READY")? == "true",
            "it would keep {found:?} unready for good"
        );
        let address: IpAddr = required("AWS_INSTANCE_IPV4")
            .or_else(|_| required("AWS_INSTANCE_IPV6"))?
            .parse()?;
        let port: u16 = required("AWS_INSTANCE_PORT")?.parse()?;
        let (cluster, name) = (required("CLUSTER_ID")?, required("ENDPOINT_PORT_NAME")?);
        ensure!(
            *families.entry(cluster.clone()).or_insert(address.is_ipv4()) == address.is_ipv4(),
            "it would put both families into one slice"
        );
        ensure!(
            *ports.entry((cluster.clone(), name.clone())).or_insert(port) == port,
            "it would repeat the port name {name:?} in a slice"
        );
        ensure!(
            *names.entry((cluster, port)).or_insert(name.clone()) == name,
            "it would keep only one name for the port {port}"
        );
        routes.push(format!("{address} {name}:{port}"));
    }
    routes.sort();
    Ok(routes)
}
