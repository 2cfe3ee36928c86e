//! A Cloud Map that is down, slow or refusing.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault, Permissions, Rates, Simulator};
use futures::future::try_join_all;
use mcs_e2e::rest::{mirror_writes, page_writes};
use mcs_lab::{CLUSTERSET, Condition, Controller, Lab, eventually, throughout};

use crate::support::{
    Exported, POLLED, Sentry, await_converged, await_converged_within, complaints, ensure_mentions,
    seconds,
};

const WEB: &str = "shop/web";
const REQUESTS: &str = "cloudmap_mcs_cloud_map_requests_total";

/// One way for Cloud Map to fail cluster `a`.
struct Trouble {
    begin: fn(&Simulator),
    /// The label under which its attempts are counted.
    outcome: &'static str,
    /// What the export's condition and the log must say.
    cause: &'static str,
}

fn strike(cloud_map: &Simulator, effect: Effect) {
    cloud_map.inject(Fault::new(effect).caller("a"));
}

#[tokio::test]
async fn imports_stand_while_cloud_map_fails_hangs_or_is_slow() -> Result<()> {
    ride_out(&[
        Trouble {
            begin: |cloud_map| strike(cloud_map, Effect::ServerError),
            outcome: "unavailable",
            cause: "InternalFailure",
        },
        Trouble {
            begin: |cloud_map| strike(cloud_map, Effect::Hang),
            outcome: "timeout",
            cause: "--cloud-map-timeout",
        },
        Trouble {
            begin: |cloud_map| strike(cloud_map, Effect::DelayResponse(seconds(3))),
            outcome: "timeout",
            cause: "--cloud-map-timeout",
        },
    ])
    .await
}

#[tokio::test]
async fn imports_stand_while_credentials_are_expired_or_denied() -> Result<()> {
    ride_out(&[
        Trouble {
            begin: |cloud_map| cloud_map.configure(|config| config.caller("a").expired = true),
            outcome: "denied",
            cause: "expired",
        },
        Trouble {
            begin: |cloud_map| {
                let nothing = Permissions::deny(["*"]);
                cloud_map.configure(|config| config.caller("a").permissions = nothing);
            },
            outcome: "denied",
            cause: "AccessDenied",
        },
    ])
    .await
}

#[tokio::test]
async fn empty_replies_remove_no_endpoint_and_no_import() -> Result<()> {
    ride_out_empty_replies(&[]).await
}

#[tokio::test]
async fn empty_replies_remove_no_polled_endpoint_either() -> Result<()> {
    mcs_lab::only_in_instances!("it exports without the feed");
    ride_out_empty_replies(POLLED).await
}

async fn ride_out_empty_replies(flags: &[&str]) -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers_with(flags).await?;
    let steady = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut changing = Exported::create(&lab, lab.a(), "shop/api", 2).await?;
    await_converged(&lab, [&steady, &changing]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&steady, &changing]).await?;

    // The beacons can still be read, so b knows of the change.
    let services = lab.cloud_map.admin().all_services();
    for service in services.iter().filter(|one| one.name != CLUSTERSET) {
        let fault = Fault::new(Effect::EmptyReply)
            .caller("b")
            .service(&service.name);
        lab.cloud_map.inject(fault);
    }
    changing.grow(1).await?;
    eventually("the log to name the cause", async || {
        ensure_mentions(
            &complaints(&controllers[1]).join("\n"),
            &["DiscoverInstances has no Instances"],
        )
    })
    .await?;
    lab.cloud_map.inject(Fault::new(Effect::EmptyReply));
    changing.grow(1).await?;
    ensure_probes_stay_green(&controllers, 12).await?;

    lab.cloud_map.clear_faults();
    await_converged(&lab, [&steady, &changing]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_failed_refresh_of_credentials_is_logged_with_its_cause_and_retried_promptly()
-> Result<()> {
    const ROLE: &str = "arn:aws:iam::111111111111:role/mcs";
    let lab = Lab::start(1).await?;
    lab.cloud_map
        .configure(|config| config.role(ROLE).session_lifetime = Some(seconds(8)));
    let launch = lab
        .controller(lab.a())
        .flag(format!("--cloud-map-role-arn={ROLE}"));
    let controller = launch.start().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;

    lab.cloud_map
        .inject(Fault::new(Effect::Outage).operation("AssumeRole"));
    eventually(
        "the log to name the cause, before and after the expiry",
        async || {
            let lines = complaints(&controller);
            for words in [
                ["cannot be refreshed", "ServiceUnavailable"],
                ["ExpiredToken", "ServiceUnavailable"],
            ] {
                ensure!(
                    lines
                        .iter()
                        .any(|line| ensure_mentions(line, &words).is_ok()),
                    "no {words:?} in {lines:#?}"
                );
            }
            Ok(())
        },
    )
    .await?;
    let log = controller.log();
    ensure!(!log.contains("IAM policy"), "{log}");

    lab.cloud_map.clear_faults();
    web.roll().await?;
    await_converged_within(seconds(30), &lab, [&web]).await
}

/// Both clusters change a shared service during each trouble.
async fn ride_out(troubles: &[Trouble]) -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab
        .start_controllers_with(&["--cloud-map-timeout=2s"])
        .await?;
    let mut local = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut remote = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&local, &remote]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&local.steady(), &remote]).await?;

    for trouble in troubles {
        let outcome = [("outcome", trouble.outcome)];
        let counted = controllers[0].metrics().await?.get(REQUESTS, &outcome);
        (trouble.begin)(&lab.cloud_map);
        controllers[0]
            .await_metric(REQUESTS, &outcome, |count| count > counted.unwrap_or(0.0))
            .await?;

        let last_known = remote.endpoints.clone();
        remote.grow(1).await?;
        local.roll().await?;
        lab.a()
            .await_ready(WEB, local.endpoints.iter().chain(&last_known))
            .await?;
        eventually("the export and the log to name the cause", async || {
            let export = lab.a().service_export(WEB).await?;
            let ready = Condition::expect(&export, "Ready=False")
                .or_else(|_| Condition::expect(&export, "Ready=Unknown"))?;
            ensure_mentions(&ready.message, &[trouble.cause])?;
            ensure_mentions(&complaints(&controllers[0]).join("\n"), &[trouble.cause])
        })
        .await?;
        controllers[0].check_probes().await?;

        lab.cloud_map.clear_faults();
        lab.cloud_map.configure(|config| config.callers.clear());
        await_converged(&lab, [&local, &remote]).await?;
    }
    sentry.finish().await
}

#[tokio::test]
async fn a_restart_in_an_outage_keeps_imports_and_catches_up_without_a_stampede() -> Result<()> {
    const SERVICES: usize = 30;
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers_with(&["--cluster-ttl=20s"]).await?;
    let mut exports = Exported::create_many(&lab, lab.a(), "shop/web", SERVICES).await?;
    let mut in_b = Exported::create(&lab, lab.b(), "shop/web-0", 2).await?;
    await_converged(&lab, exports.iter().chain([&in_b])).await?;
    let steady: Vec<_> = exports
        .iter()
        .chain([&in_b])
        .map(Exported::steady)
        .collect();
    let sentry = Sentry::keeping(lab.clusters(), &steady).await?;
    lab.cloud_map
        .configure(|config| config.rates = Rates::mcs_controller());

    lab.cloud_map.inject(Fault::new(Effect::Outage));
    let last_known = exports[0].endpoints.clone();
    try_join_all(exports.iter_mut().map(Exported::roll)).await?;
    controllers[1].kill();
    controllers[1].restart().await?;
    in_b.roll().await?;
    lab.b()
        .await_ready(&in_b.key, in_b.endpoints.iter().chain(&last_known))
        .await?;

    // Together longer than the cluster TTL, and than any doubt about a first read.
    ensure_probes_stay_green(&controllers, 25).await?;
    let mark = lab.cloud_map.mark();
    ensure_probes_stay_green(&controllers, 20).await?;
    for (cluster, controller) in lab.clusters().iter().zip(&controllers) {
        let calls = lab.cloud_map.calls_since(mark).by(cluster.name());
        ensure!(
            calls.per_second() <= 5.0,
            "{} keeps on calling: {:?}",
            cluster.name(),
            calls.per_operation()
        );
        let lines = complaints(controller);
        ensure!((1..=15).contains(&lines.len()), "it logged {lines:#?}");
    }

    let mark = lab.cloud_map.mark();
    lab.cloud_map.clear_faults();
    await_converged_within(seconds(90), &lab, exports.iter().chain([&in_b])).await?;
    let throttled = lab.cloud_map.calls_since(mark).throttled();
    ensure!(throttled.is_empty(), "throttled:\n{throttled}");
    let pages = page_writes(&lab.cloud_map.calls_since(mark));
    ensure!(
        pages.count() <= 6,
        "pages were written again and again:\n{pages}"
    );
    let writes = mirror_writes(&lab.cloud_map.calls_since(mark));
    ensure!(
        writes.count() <= 2 * (SERVICES + 1),
        "more writes than changes:\n{writes}"
    );
    sentry.finish().await
}

async fn ensure_probes_stay_green(controllers: &[Controller], period: u64) -> Result<()> {
    throughout(seconds(period), "green probes", async || {
        try_join_all(controllers.iter().map(Controller::check_probes)).await
    })
    .await
}
