//! Both major versions of Helm, a release under a new name, and the chart inside another.

use std::fs;
use std::path::Path;

use anyhow::Result;
use mcs_lab::process::scratch_folder;
use mcs_lab::{Kind, tools};

use crate::release::lab_without_crds;
use crate::support::{CHART, EVERY_VALUE, NAME, documented, documents, object, render, shell};

/// Lets `helm` in a script mean this program.
fn with(helm: &Path, script: &str) -> String {
    format!("helm() {{ '{}' \"$@\"; }}\n{script}", helm.display())
}

#[tokio::test]
async fn helm_3_renders_what_helm_4_does() -> Result<()> {
    let helm = tools::helm_3().await?;
    for values in ["--set=clusterId=123456789012", EVERY_VALUE] {
        let script = with(&helm, &format!("helm template mcs {CHART} -n mcs {values}"));
        let rendered = shell(Path::new("/dev/null"), &script).await?.success()?;
        assert_eq!(documents(&rendered)?, render(&[values]).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_release_of_helm_3_is_upgraded_and_can_be_followed_by_one_of_another_name() -> Result<()>
{
    let lab = lab_without_crds().await?;
    let (cluster, old, new) = (lab.a(), tools::helm_3().await?, tools::find("helm").await?);
    let run =
        async |helm: &Path, script: &str| shell(cluster.kubeconfig(), &with(helm, script)).await;
    let manual = |heading| documented("upgrade-and-removal.md", heading);
    let install = |name| format!("helm install {name} {CHART} -n mcs --create-namespace");
    run(&old, &install("mcs")).await?.success()?;
    run(&old, &manual("Upgrading")?).await?.success()?;
    let take_over = manual("Taking over existing CRDs")?.replace("--force-conflicts", "");
    run(&old, &take_over).await?.success()?;
    run(&old, &manual("Uninstalling the controller")?)
        .await?
        .success()?;

    for helm in [&old, &new] {
        let renamed = install("other") + " --set crds.install=false";
        let refusal = run(helm, &format!("{renamed},coredns.serviceAccount=dns")).await?;
        assert!(
            refusal.stderr.contains("kubectl delete clusterrolebinding"),
            "{}",
            refusal.text()
        );
        run(helm, &renamed).await?.success()?;
        cluster.get(Kind::DEPLOYMENT, "mcs", NAME).await?;
        run(helm, "helm uninstall other -n mcs").await?.success()?;
    }
    let may = "kubectl auth can-i watch serviceimports --as=system:serviceaccount:kube-system:";
    run(&new, &format!("{may}coredns")).await?.success()?;

    let remedy = format!(
        "kubectl delete clusterrolebinding {NAME}-coredns\n{} --set crds.install=false,coredns.serviceAccount=dns\n{may}dns",
        install("other")
    );
    run(&new, &remedy).await?.success().map(drop)
}

#[tokio::test]
async fn a_parent_chart_switches_it_with_a_condition() -> Result<()> {
    let folder = scratch_folder("parent")?;
    let parent = format!(
        "{{apiVersion: v2, name: platform, version: 1.0.0, \
         dependencies: [{{name: {NAME}, version: '*', condition: {NAME}.enabled}}]}}"
    );
    fs::write(folder.path().join("Chart.yaml"), parent)?;
    let folder = folder.path().display();
    let copy = format!("mkdir '{folder}/charts' && cp -R {CHART} '{folder}/charts/'");
    shell(Path::new("/dev/null"), &copy).await?.success()?;
    for helm in [tools::helm_3().await?, tools::find("helm").await?] {
        for enabled in [true, false] {
            let script = format!("helm template '{folder}' --set {NAME}.enabled={enabled}");
            let rendered = shell(Path::new("/dev/null"), &with(&helm, &script)).await?;
            let objects = documents(&rendered.success()?)?;
            assert_eq!(object(&objects, "Deployment", NAME).is_ok(), enabled);
        }
    }
    Ok(())
}
