//! The Dockerfile, the workflows and the released chart.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Result;
use mcs_lab::process::scratch_folder;
use mcs_lab::tools::{self, repository};
use mcs_lab::{Output, controller_binary};
use serde_json::json;

use crate::support::{
    NAME, container, debian_tool, documents, files_in, object, shell, skip_outside_ci,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

async fn run(script: &str) -> Result<Output> {
    shell(Path::new("/dev/null"), script).await
}

#[tokio::test]
async fn the_workflows_pass_actionlint() -> Result<()> {
    let shellcheck = tools::find("shellcheck").await?;
    let mut arguments = vec![format!("-shellcheck={}", shellcheck.display())];
    arguments.extend(files_in(".github/workflows")?);
    tools::run("actionlint", &arguments)
        .await?
        .success()
        .map(drop)
}

#[tokio::test]
async fn a_released_chart_uses_the_image_of_its_repository_and_needs_the_right_tag() -> Result<()> {
    let folder = scratch_folder("release")?;
    let folder = folder.path().display();
    let package = |tag: &str| {
        format!(
            "hack/package-chart.sh {tag} example.com/fork/mcs https://example.com/runbook.md '{folder}'"
        )
    };
    let refusal = run(&package("v99.0.0")).await?;
    assert!(
        !refusal.status.success() && refusal.stderr.contains("the tag is v99.0.0"),
        "{}",
        refusal.text()
    );

    run(&package(&format!("v{VERSION}"))).await?.success()?;
    let archive = format!("{folder}/cloudmap-mcs-{VERSION}.tgz");
    let rendered = tools::run("helm", &["template", &archive, "--set=alerts.enabled=true"])
        .await?
        .success()?;
    assert!(rendered.contains("https://example.com/runbook.md#cloudmapmcsabsent"));
    let objects = documents(&rendered)?;
    assert_eq!(
        container(object(&objects, "Deployment", NAME)?)["image"],
        format!("example.com/fork/mcs:{VERSION}")
    );
    Ok(())
}

/// Runs the Dockerfile on stand-ins for its bases, which may be out of reach, and for a release
/// build, which takes many minutes. See `image/`.
#[tokio::test]
async fn the_dockerfile_gives_an_image_that_runs_the_controller_without_root() -> Result<()> {
    if debian_tool("buildah", "buildah")?.is_none() {
        return Ok(());
    }
    let folder = scratch_folder("image")?;
    if folder.path().metadata()?.uid() != 0 {
        return skip_outside_ci("buildah needs root here");
    }
    let stand_ins = folder.path().join("stand-ins");
    fs::create_dir(&stand_ins)?;
    fs::copy(controller_binary()?, stand_ins.join(NAME))?;
    fs::copy(
        repository().join("tests/e2e/tests/install/image/cargo.sh"),
        stand_ins.join("cargo"),
    )?;
    fs::set_permissions(stand_ins.join("cargo"), fs::Permissions::from_mode(0o755))?;

    let script = format!(
        "tests/e2e/tests/install/image/build.sh '{}' '{}'",
        folder.path().display(),
        env!("CARGO")
    );
    run(&script).await?.success()?;
    let image: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path().join("image.json"))?)?;
    assert_eq!(image["OCIv1"]["config"]["User"], "65532:65532");
    assert_eq!(
        image["OCIv1"]["config"]["Entrypoint"],
        json!(["/usr/local/bin/cloudmap-mcs"])
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("version"))?.trim(),
        format!("{NAME} {VERSION}")
    );
    Ok(())
}
