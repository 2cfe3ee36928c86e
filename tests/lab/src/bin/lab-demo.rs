//! Exports a Service in one real cluster, and shows it imported in another.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::Result;
use cloudmap_sim::Config;
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::{
    CLUSTERSET, Cluster, ClusterSpec, Controller, Lab, REGION, controller_binary, holds_pages,
    tools,
};
use tabwriter::TabWriter;

const NAMESPACE: &str = "shop";
const SERVICE: &str = "shop/web";

#[tokio::main]
async fn main() -> Result<()> {
    controller_binary()?;
    let story = Story {
        start: Instant::now(),
    };

    story.step("Starting two Kubernetes control planes, a and b, and the Cloud Map simulator");
    let lab = Lab::start_with(
        &[ClusterSpec::fresh(), ClusterSpec::fresh()],
        Config::default(),
    )
    .await?;
    story.step("Starting a controller in each cluster");
    let launches = lab
        .clusters()
        .iter()
        .map(|cluster| lab.controller(cluster).quiet().start());
    let controllers = futures::future::try_join_all(launches).await?;

    story
        .tell(&lab)
        .await
        .inspect_err(|_| show_logs(&lab, &controllers))?;
    if std::env::var("KEEP").is_ok_and(|keep| !matches!(keep.as_str(), "" | "0")) {
        stay_up(&lab).await?;
    }
    Ok(())
}

struct Story {
    start: Instant,
}

impl Story {
    fn step(&self, what: &str) {
        println!("[{:5.1} s] {what}", self.start.elapsed().as_secs_f64());
    }

    async fn tell(&self, lab: &Lab) -> Result<()> {
        let (a, b) = (lab.a(), lab.b());
        self.step(&format!(
            "Exporting the Service {SERVICE}, with two pods, in cluster a"
        ));
        lab.create_namespace(NAMESPACE).await?;
        let pods = a.export_service(SERVICE, 2).await?;
        a.await_condition(SERVICE, "Valid=True").await?;
        a.await_condition(SERVICE, "Ready=True").await?;
        self.step("The export is Ready: it is in cluster a's pages, which other clusters read");

        b.await_import(SERVICE).await?;
        b.await_ready(SERVICE, &pods).await?;
        self.step("The ServiceImport in cluster b:");
        show_import(b).await?;
        show_endpoints(b).await?;

        a.await_registered(SERVICE).await?;
        self.step("The ServiceExport in cluster a:");
        show_conditions(a).await?;
        self.step(
            "Cloud Map holds beacons and pages for clusters, and a mirror for its other clients:",
        );
        show_stored(lab)?;

        self.step(&format!(
            "The pod at {} in cluster a becomes unready",
            pods[0].ip
        ));
        let changed = Instant::now();
        pods[0].set_ready(false).await?;
        b.await_ready(SERVICE, [&pods[1]]).await?;
        self.step(&format!(
            "Cluster b followed after {:.1} s:",
            changed.elapsed().as_secs_f64()
        ));
        show_endpoints(b).await?;

        self.step("The Cloud Map calls that all this took:");
        show_calls(lab)?;
        self.step("Done: the Service was exported, imported and kept up to date");
        Ok(())
    }
}

async fn show_conditions(cluster: &Cluster) -> Result<()> {
    let export = cluster.service_export(SERVICE).await?;
    let rows = elements(&export["status"]["conditions"])
        .iter()
        .map(|condition| {
            ["type", "status", "reason", "message"]
                .map(|field| text(&condition[field]))
                .join("\t")
        });
    show_table("CONDITION\tSTATUS\tREASON\tMESSAGE", rows)
}

async fn show_import(cluster: &Cluster) -> Result<()> {
    let import = cluster.import(SERVICE).await?;
    let spec = &import["spec"];
    let ips: Vec<String> = elements(&spec["ips"]).iter().map(text).collect();
    let ports: Vec<String> = elements(&spec["ports"])
        .iter()
        .map(|port| format!("{}/{}", port["port"], text(&port["protocol"])))
        .collect();
    let derived = cluster.derived_service(SERVICE).await?;
    let row = [
        name_of(&import),
        &text(&spec["type"]),
        &ips.join(","),
        &ports.join(","),
        name_of(&derived),
    ]
    .join("\t");
    show_table("NAME\tTYPE\tCLUSTERSET IP\tPORTS\tDERIVED SERVICE", [row])
}

async fn show_endpoints(cluster: &Cluster) -> Result<()> {
    let endpoints = cluster.imported_endpoints(SERVICE).await?;
    let rows = endpoints.iter().map(|endpoint| {
        format!(
            "{}\t{}\t{}",
            endpoint.address, endpoint.cluster, endpoint.ready
        )
    });
    show_table("ENDPOINT\tFROM CLUSTER\tREADY", rows)
}

fn show_stored(lab: &Lab) -> Result<()> {
    let services = lab.cloud_map.admin().all_services().into_iter();
    let rows = services.map(|service| {
        let holds = match service.name.as_str() {
            CLUSTERSET => "beacons",
            name if holds_pages(name) => "pages",
            _ => "the mirror",
        };
        let count = service.instances.len();
        format!("{}\t{}\t{count}\t{holds}", service.namespace, service.name)
    });
    show_table("NAMESPACE\tSERVICE\tINSTANCES\tHOLDS", rows)
}

fn show_calls(lab: &Lab) -> Result<()> {
    let calls = lab.cloud_map.calls();
    let operations = calls
        .per_operation()
        .into_keys()
        .map(|operation| (calls.operation(&operation), operation));
    let rows = operations
        .chain([(calls.clone(), "all".to_owned())])
        .map(|(calls, name)| {
            format!(
                "{name}\t{}\t{}\t{}",
                calls.by("a").count(),
                calls.by("b").count(),
                calls.throttled().count()
            )
        });
    show_table("OPERATION\tBY a\tBY b\tTHROTTLED", rows)
}

fn show_table(header: &str, rows: impl IntoIterator<Item = String>) -> Result<()> {
    let mut table = TabWriter::new(stdout());
    writeln!(table, "\n    {header}")?;
    for row in rows {
        writeln!(table, "    {row}")?;
    }
    writeln!(table)?;
    Ok(table.flush()?)
}

fn show_logs(lab: &Lab, controllers: &[Controller]) {
    for (cluster, controller) in lab.clusters().iter().zip(controllers) {
        eprintln!(
            "--- log of controller {}\n{}",
            cluster.name(),
            controller.log()
        );
    }
}

async fn stay_up(lab: &Lab) -> Result<()> {
    let kubectl = tools::find("kubectl").await?;
    println!("\nThe clusters stay up until Ctrl-C. Explore them from another terminal:\n");
    for (cluster, kinds) in [
        (lab.a(), "serviceexports,services,pods"),
        (lab.b(), "serviceimports,services,endpointslices"),
    ] {
        println!(
            "  {} --kubeconfig={} -n {NAMESPACE} get {kinds}",
            kubectl.display(),
            cluster.kubeconfig().display()
        );
    }
    println!(
        "\nTo ask whether traffic can flow, or to run doctor:\n\n  \
         export AWS_ENDPOINT_URL={} AWS_REGION={REGION} AWS_ACCESS_KEY_ID=me AWS_SECRET_ACCESS_KEY=dummy\n  \
         {} status {SERVICE} --kubeconfig={} --cluster-id=b --clusterset-id={CLUSTERSET}",
        lab.cloud_map_server().url(),
        controller_binary()?.display(),
        lab.b().kubeconfig().display()
    );
    Ok(tokio::signal::ctrl_c().await?)
}
