//! What the chart renders.

use anyhow::Result;
use mcs_lab::api::{elements, name_of};
use mcs_lab::tools;
use serde_json::{Value, json};

use crate::support::{
    CHART, EVERY_VALUE, NAME, container, documents, object, read, render, variables,
};

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_version_of_the_controller() -> Result<()> {
    tools::run("helm", &["lint", "--strict", CHART])
        .await?
        .success()?;
    tools::run("helm", &["lint", "--strict", CHART, EVERY_VALUE])
        .await?
        .success()?;
    let chart = &documents(&read(&format!("{CHART}/Chart.yaml"))?)?[0];
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    Ok(())
}

#[tokio::test]
async fn by_default_two_spread_replicas_elect_a_leader_under_a_disruption_budget() -> Result<()> {
    let objects = render(&[]).await?;
    let deployment = object(&objects, "Deployment", NAME)?;
    let (spec, container) = (&deployment["spec"], container(deployment));
    assert_eq!(spec["replicas"], 2);
    assert_eq!(variables(deployment)["CLOUDMAP_MCS_LEADER_ELECT"], "true");
    let spread = elements(&spec["template"]["spec"]["topologySpreadConstraints"]);
    assert_eq!(spread.len(), 2);
    assert!(
        spread
            .iter()
            .all(|constraint| constraint["labelSelector"] == spec["selector"])
    );
    assert_eq!(
        object(&objects, "PodDisruptionBudget", NAME)?["spec"]["selector"],
        spec["selector"]
    );

    assert_eq!(
        container["image"],
        concat!("localhost/cloudmap-mcs:", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(container["livenessProbe"]["httpGet"]["path"], "/healthz");
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/readyz");
    Ok(())
}

#[tokio::test]
async fn nothing_is_a_hook_and_only_the_crds_and_the_role_of_coredns_outlive_a_release()
-> Result<()> {
    for object in render(&[EVERY_VALUE]).await? {
        let annotations = &object["metadata"]["annotations"];
        assert!(object["kind"] != "Job" && annotations["helm.sh/hook"].is_null());
        let stays =
            object["kind"] == "CustomResourceDefinition" || name_of(&object).ends_with("-coredns");
        for (annotation, value) in [
            ("helm.sh/resource-policy", "keep"),
            (
                "argocd.argoproj.io/sync-options",
                "Delete=false,Prune=false",
            ),
            ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ] {
            assert_eq!(
                annotations[annotation] == value,
                stays,
                "{annotation} on {}",
                name_of(&object)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_values_for_the_pod_reach_it() -> Result<()> {
    let given = &documents(&read("tests/e2e/tests/install/every-value.yaml")?)?[0];
    let objects = render(&[EVERY_VALUE]).await?;
    let deployment = object(&objects, "Deployment", NAME)?;
    let (pod, container) = (&deployment["spec"]["template"], container(deployment));
    for field in [
        "affinity",
        "imagePullSecrets",
        "priorityClassName",
        "tolerations",
        "topologySpreadConstraints",
    ] {
        assert_eq!(pod["spec"][field], given[field], "{field}");
    }
    assert_eq!(
        pod["spec"]["nodeSelector"],
        json!({"kubernetes.io/os": "linux", "pool": "system"})
    );
    assert_eq!(pod["spec"]["volumes"], given["extraVolumes"]);
    assert_eq!(pod["metadata"]["annotations"], given["podAnnotations"]);
    assert_eq!(pod["metadata"]["labels"]["tier"], "system");
    assert_eq!(
        pod["metadata"]["labels"]["app.kubernetes.io/name"], NAME,
        "the selector must still match"
    );
    assert_eq!(container["volumeMounts"], given["extraVolumeMounts"]);
    assert_eq!(container["envFrom"], given["extraEnvFrom"]);
    assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(
        container["image"],
        format!(
            "localhost:5000/mcs:20240101@{}",
            "sha256:".to_owned() + &"0123456789abcdef".repeat(4)
        )
    );

    let regions: Vec<&Value> = elements(&container["env"])
        .iter()
        .filter(|variable| variable["name"] == "AWS_REGION")
        .collect();
    assert_eq!(regions, [&given["extraEnv"][0]]);
    assert_eq!(
        deployment["spec"]["strategy"]["type"], "Recreate",
        "without election, pods must not overlap"
    );
    assert!(object(&objects, "PodDisruptionBudget", NAME).is_err());
    Ok(())
}

#[tokio::test]
async fn irsa_annotates_the_account_and_pod_identity_opens_the_way_to_its_agent() -> Result<()> {
    let egress = |objects: &[Value]| {
        anyhow::Ok(object(objects, "NetworkPolicy", NAME)?["spec"]["egress"].to_string())
    };
    let irsa = render(&[EVERY_VALUE]).await?;
    assert_eq!(
        object(&irsa, "ServiceAccount", "controller")?["metadata"]["annotations"],
        json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/pod", "example.com/owner": "platform"})
    );
    assert!(!egress(&irsa)?.contains("169.254.170.23/32"));

    let pod_identity = render(&["--set=aws.podIdentity=true,networkPolicy.enabled=true"]).await?;
    assert!(egress(&pod_identity)?.contains("169.254.170.23/32"));
    for objects in [irsa, pod_identity] {
        assert_eq!(
            variables(object(&objects, "Deployment", NAME)?)["AWS_EC2_METADATA_DISABLED"],
            "true"
        );
    }
    Ok(())
}

#[tokio::test]
async fn each_switch_leaves_its_objects_out() -> Result<()> {
    let names = async |values: &str, kind: &str| {
        let objects = render(&["--set", values]).await?;
        let of_kind = objects.iter().filter(|object| {
            object["kind"]
                .as_str()
                .is_some_and(|own| own.contains(kind))
        });
        anyhow::Ok(
            of_kind
                .map(|object| name_of(object).to_owned())
                .collect::<Vec<_>>(),
        )
    };
    assert!(
        names("crds.install=false", "CustomResource")
            .await?
            .is_empty()
    );
    assert!(names("rbac.create=false", "Role").await?.is_empty());
    assert!(
        names("serviceAccount.create=false", "ServiceAccount")
            .await?
            .is_empty()
    );
    assert!(
        names("podDisruptionBudget.enabled=false", "Budget")
            .await?
            .is_empty()
    );
    assert_eq!(
        names("crds.clusterProperty=false", "CustomResource").await?,
        [
            "serviceexports.multicluster.x-k8s.io",
            "serviceimports.multicluster.x-k8s.io"
        ]
    );
    let bare =
        "rbac.usersMayView=false,rbac.usersMayExport=false,coredns.rbac=false,fullnameOverride=x";
    assert_eq!(names(bare, "ClusterRole").await?, ["x", "x"]);
    Ok(())
}
