//! What no action can do as its Job did.

use serde_json::Value;

use super::job::Remark;

/// The starts of annotations by which a deployment tool waits for a Job's end. None of them waits for an action.
const WAITED_FOR: [&str; 6] = [
    "helm.sh/hook",
    "argocd.argoproj.io/hook",
    "argocd.argoproj.io/sync-wave",
    "kapp.k14s.io/change-group",
    "kapp.k14s.io/change-rule",
    "werf.io/",
];

pub fn check(job: &Value, keeps_job_name: bool) -> Result<(), Remark> {
    let refuse = |field: &str, why: &str| Err((field.to_owned(), why.to_owned()));
    let mut annotations = job["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys());
    if let Some(key) = annotations.find(|key| WAITED_FOR.iter().any(|start| key.starts_with(start))) {
        return refuse(
            "metadata.annotations",
            &format!(
                "{key} makes a tool wait for a Job, but not for an action, so a failure would stop nothing; remove it, \
                 and follow \"A Helm hook\" or \"GitOps\" in the manual's recipes"
            ),
        );
    }
    let pod = &job["spec"]["template"]["spec"];
    if !pod["containers"].is_array() {
        return refuse("spec.template.spec.containers", "is missing");
    }
    if pod["restartPolicy"] != "Never" && pod["restartPolicy"] != "OnFailure" {
        return refuse(
            "spec.template.spec.restartPolicy",
            "must be Never or OnFailure in a Job",
        );
    }
    let text = pod.to_string();
    if text.contains("controller-uid") && job["spec"]["manualSelector"] != true {
        return refuse(
            "spec.template.spec",
            "uses the label controller-uid, which its Pods will not have; taskaction.flyte.org/uid is unique too",
        );
    }
    if text.contains("job-name") && !keeps_job_name && job["spec"]["manualSelector"] != true {
        return refuse(
            "spec.template.spec",
            "uses the label job-name, which can be kept only if the Job has a metadata.name",
        );
    }
    if job["spec"]["completionMode"] == "Indexed" && pod["subdomain"].is_string() {
        return refuse(
            "spec.template.spec.subdomain",
            "its Pods have DNS names that begin with the Job's name, and an action gives its Job another name",
        );
    }
    Ok(())
}
