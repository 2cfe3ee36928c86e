//! The labels and annotations of derived Services.

use anyhow::{Result, ensure};
use mcs_lab::api::name_of;
use mcs_lab::{Kind, Lab, eventually};
use serde_json::{Value, json};

use crate::support::*;

const DEMAND_TEAM: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: team}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {demands-team: "true"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}]
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels", message: name a team}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: team}
spec: {policyName: team, validationActions: [Deny]}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {demands-team: "true"}}
"#;

#[tokio::test]
async fn a_policy_that_demands_a_label_is_met_and_only_our_keys_are_touched() -> Result<()> {
    const EXPORT_TO: &str = "networking.istio.io/exportTo";
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    b.apply_yaml(DEMAND_TEAM).await?;
    eventually("the policy to hold", async || {
        let create = "create service clusterip probe -n shop --tcp=80 --dry-run=server";
        let output = b.kubectl(&Vec::from_iter(create.split(' '))).await?;
        ensure!(output.text().contains("name a team"), "{}", output.text());
        Ok(())
    })
    .await?;
    let controllers = lab.start_controllers().await?;
    let pods = a.export_service(WEB, 1).await?;
    let export = async |spec: Value| {
        a.patch(Kind::EXPORT, NAMESPACE, "web", &json!({"spec": spec}))
            .await
    };
    export(json!({
        "exportedLabels": {"team": "pay", "x.io/tier": "1", "other": "no"},
        "exportedAnnotations": {"x.io/owner": "ann", EXPORT_TO: "*"},
    }))
    .await?;
    let refused = b.await_import_condition(WEB, "Ready=False/Pending").await?;
    assert!(refused.message.contains("name a team"), "{refused:?}");

    controllers[1].terminate().await?;
    let flags = [
        "--derived-service-inherit=team, x.io/*,networking.istio.io/*",
        "--derived-service-label=cost=shared",
        "--derived-service-annotation=networking.istio.io/exportTo=~",
        "--derived-service-annotation=note=a, b=c",
    ];
    let controller = lab.controller(b).flags(flags).start().await?;
    b.await_ready(WEB, &pods).await?;
    let service = b.derived_service(WEB).await?;
    let ours = |more: Value| {
        let mut labels = json!({MANAGED_BY: "cloudmap-mcs", MCS_SERVICE: "web"});
        mcs_lab::api::merge(&mut labels, &more);
        labels
    };
    let (name, metadata) = (name_of(&service), &service["metadata"]);
    assert_eq!(
        metadata["labels"],
        ours(json!({"team": "pay", "x.io/tier": "1", "cost": "shared"}))
    );
    for (key, value) in [(EXPORT_TO, "~"), ("note", "a, b=c"), ("x.io/owner", "ann")] {
        assert_eq!(metadata["annotations"][key], value);
    }

    // Edits to our keys are undone. Keys go with their export or flag, and those of others stay.
    let edit = json!({"metadata": {"labels": {"cost": "edited", "theirs": "x"}, "annotations": {"theirs": "y"}}});
    b.patch(Kind::SERVICE, NAMESPACE, name, &edit).await?;
    export(json!({"exportedLabels": {"team": "cart", "x.io/tier": null}})).await?;
    let expected = ours(json!({"team": "cart", "cost": "shared", "theirs": "x"}));
    b.await_object(Kind::SERVICE, NAMESPACE, name, |now| {
        now["metadata"]["labels"] == expected
    })
    .await?;
    controller.terminate().await?;
    let _controller = lab
        .controller(b)
        .flag("--derived-service-label=team=platform")
        .start()
        .await?;
    let expected = ours(json!({"team": "platform", "theirs": "x"}));
    let now = b
        .await_object(Kind::SERVICE, NAMESPACE, name, |now| {
            now["metadata"]["labels"] == expected
        })
        .await?;
    let annotations = json!({"theirs": "y", "cloudmap-mcs.internal/set-labels": "team"});
    assert_eq!(now["metadata"]["annotations"], annotations);
    assert_eq!(now["spec"]["clusterIP"], service["spec"]["clusterIP"]);
    Ok(())
}
