//! The chart's policies for the annotation that names an action's creator.

use anyhow::ensure;
use serde_json::json;
use taskaction_api::CREATOR_ANNOTATION;
use taskaction_testbed::{
    cluster::Cluster,
    spec::{manifest, scripted},
    wait::eventually,
};

use crate::{Test, chart::helm};

#[tokio::test]
async fn nobody_can_claim_another_name_or_change_one() -> Test {
    let cluster = Cluster::private(true).await?;
    let template = "template taskaction-operator CHART -n default -s templates/creator-policy.yaml -s templates/user-roles.yaml";
    let has_mutation = cluster.is_at_least(34).await?;
    let served = if has_mutation {
        " -a admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
    } else {
        ""
    };
    cluster
        .kubectl_with(
            "apply -f -",
            &helm(cluster.tool("helm"), &format!("{template}{served}")).await?,
        )
        .await?;
    cluster
        .kubectl("create rolebinding ada --clusterrole=taskaction-operator:default:edit --user=ada")
        .await?;
    let create = async |flags: &str, name: &str, claimed: Option<&str>| {
        let mut action = manifest(name, &scripted("run"));
        action["metadata"]["annotations"] = claimed.map(|name| json!({CREATOR_ANNOTATION: name})).into();
        cluster
            .kubectl_with(
                &format!("create -f - -o jsonpath={{.metadata.annotations}} {flags}"),
                &action.to_string(),
            )
            .await
    };
    let is_refused = |answer: anyhow::Result<String>| {
        answer.is_err_and(|why| why.to_string().contains("must be your own name"))
    };
    eventually(async || {
        ensure!(is_refused(
            create("--as=ada --dry-run=server", "false", Some("eve")).await
        ));
        let unsigned = create("--as=ada --dry-run=server", "unsigned", None).await?;
        ensure!(unsigned.contains("ada") == has_mutation, "{unsigned}");
        Ok(())
    })
    .await?;
    create("--as=ada", "own", Some("ada")).await?;
    assert!(
        create(
            "--as=system:serviceaccount:default:taskaction-operator",
            "child",
            Some("eve")
        )
        .await?
        .contains("eve")
    );
    assert!(
        create("--context=testbed", "restored", Some("eve"))
            .await?
            .contains("eve")
    );
    cluster
        .kubectl("label --as=ada taskaction restored edited=yes")
        .await?;
    assert!(is_refused(
        cluster
            .kubectl(&format!(
                "annotate --as=ada --overwrite taskaction restored {CREATOR_ANNOTATION}=ada"
            ))
            .await
    ));
    // It is either refused or put back.
    drop(
        cluster
            .kubectl(&format!("annotate --as=ada taskaction own {CREATOR_ANNOTATION}-"))
            .await,
    );
    assert!(
        cluster
            .kubectl("get taskaction own -o jsonpath={.metadata.annotations}")
            .await?
            .contains("ada")
    );
    Ok(())
}
