//! What to do about a problem. A command is recommended only where it will work.

use kube::ResourceExt;
use taskaction_api::TaskAction;
use taskaction_flyte::is_flytes;
use taskaction_lifecycle::LOCAL_TARGET;

/// `problem` is an error's `Code` or `Code/Cause`, the cause of a wait, or else the action's state.
pub fn advice(action: &TaskAction, problem: &str, message: &str, has_log: bool) -> Option<String> {
    let (code, cause) = problem.split_once('/').unwrap_or((problem, ""));
    let name = action.name_any();
    let namespace = action.namespace().unwrap_or_default();
    let command = |verb: &str| format!("`kubectl taskaction {verb} {name} -n {namespace}`");
    let status = action.status.clone().unwrap_or_default();
    let is_local = status.targets_tried.is_empty()
        && status
            .target
            .as_deref()
            .is_none_or(|target| target == LOCAL_TARGET);
    let remedy = match code {
        "Paused" => {
            return Some(format!(
                "Answer it with `kubectl taskaction signal {name} VALUE -n {namespace}`."
            ));
        }
        "Suspended" if action.spec.suspend == Some(true) => {
            return Some(format!("{} lets it start.", command("resume")));
        }
        "Quota" if is_local => {
            return Some(format!(
                "It starts when the quota has room: see `kubectl describe resourcequota -n {namespace}`."
            ));
        }
        "AdmissionDenied" if cause != "Kubelet" && !is_flytes(&action.spec) => {
            return Some("Change what the message names; `kubectl taskaction preview -f FILE` shows whether it passes.".to_owned());
        }
        // These only say how it ended. What to do depends on what led there.
        "Timeout" if cause == "ContainerFailed" => remedy(cause),
        "QueueTimeout"
        | "DeadlineExceeded"
        | "WorkloadFailed"
        | "MaxSystemFailuresExceeded"
        | "MaxRelaunchesExceeded"
        | "SystemFailure" => remedy_for_message(message)
            .or(remedy_after_the_end(cause))
            .or(remedy(cause))
            .or(remedy(code)),
        _ => remedy_for_message(message)
            .filter(|_| code == "Unschedulable")
            .or(remedy(code)),
    };
    let is_the_tasks_own_code =
        !NOT_FOR_RETRY.contains(&code) && remedy.is_none() && status.error_state.is_some();
    let log_helps = is_the_tasks_own_code || LOG_HELPS.contains(&code);
    let rerun = match (
        status.error_state.is_some() && !NOT_FOR_RETRY.contains(&code),
        is_flytes(&action.spec),
    ) {
        (false, _) => None,
        (true, true) => Some("Then start the run again in Flyte.".to_owned()),
        (true, false) => Some(format!("{} runs it again unchanged.", command("retry"))),
    };
    let log = (has_log && log_helps).then(|| format!("Read {}.", command("logs")));
    let sentences: Vec<_> = remedy
        .map(str::to_owned)
        .into_iter()
        .chain(log)
        .chain(rerun)
        .collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// The errors after which the same spec would only end in the same way, or must not be run again yet.
const NOT_FOR_RETRY: [&str; 9] = [
    "Aborted",
    "AdmissionDenied",
    "BadTaskSpecification",
    "InvalidImageName",
    "InvalidSpec",
    "PluginNotFound",
    "StartError",
    "StorageLimitExceeded",
    "WorkloadUnconfirmed",
];
const LOG_HELPS: [&str; 7] = [
    "NonZeroExit",
    "WorkloadFailed",
    "Timeout",
    "DeadlineExceeded",
    "ProbeFailed",
    "InitContainer",
    "OOMKilled",
];

/// Some causes are too broad for one remedy, but their messages tell.
fn remedy_for_message(message: &str) -> Option<&'static str> {
    let remedies = [
        (
            "error looking up service account",
            "Create the service account that the message names, or correct serviceAccountName.",
        ),
        (
            "persistentvolumeclaim \"",
            "Create the PersistentVolumeClaim that the message names, in the Pod's namespace.",
        ),
        (
            "unbound immediate PersistentVolumeClaims",
            "Its PersistentVolumeClaim has no volume: check the claim's storage class.",
        ),
        (
            "Insufficient ",
            "Lower its requests, or add a node that fits them.",
        ),
        (
            "didn't match Pod's node affinity/selector",
            "Check its nodeSelector and affinity against the nodes' labels.",
        ),
        (
            "had untolerated taint",
            "Add a toleration for the nodes' taint, or add a node without it.",
        ),
    ];
    remedies
        .into_iter()
        .find(|(words, _)| message.contains(words))
        .map(|(_, remedy)| remedy)
}

/// For a wait that ends by itself, once a time limit has ended the action instead.
fn remedy_after_the_end(cause: &str) -> Option<&'static str> {
    [
        "Quota",
        "Concurrency",
        "Gated",
        "Suspended",
        "Throttled",
        "PullingImage",
        "SystemFailure",
    ]
    .contains(&cause)
    .then_some("It ran out of time while it waited: allow more time, or remove what the message names.")
}

fn remedy(cause: &str) -> Option<&'static str> {
    Some(match cause {
        "AdmissionDenied" => "Change what the message names.",
        "InvalidSpec" | "BadTaskSpecification" | "InvalidImageName" | "StartError" => {
            "Correct the spec and submit it as a new action."
        }
        "PluginNotFound" => "This operator cannot run that kind of work.",
        "OOMKilled" => "Give the container more memory, or set spec.onOutOfMemory with spec.retries.",
        "StorageLimitExceeded" => "Raise the limit that the message names, or write less.",
        "ProbeFailed" => "Check the probe, and give a slow task more time to answer it.",
        "PostStartHookFailed" => "Check the container's postStart hook.",
        "Timeout" | "DeadlineExceeded" => "Allow more time, or find out what took it.",
        "QueueTimeout" => "Remove what kept it waiting.",
        "ImagePullBackOff" => "Check the image's name and the Pod's imagePullSecrets.",
        "CreateContainerConfigError" | "SecretNotFound" => {
            "Create or correct what the message names, in the Pod's namespace."
        }
        "FailedMount" => "Create or repair the volume's source, which the message names.",
        "CreateContainerError" => {
            "Check the container's command, mounts and security settings against the runtime's message."
        }
        "PodSetup" => {
            "Check the Pod's runtimeClassName. If that is right, the node's runtime or network is at fault."
        }
        "CrashLoopBackOff" => "Mend the container that the message names: it keeps exiting.",
        "ContainerFailed" => "Mend the container that the message names: the task may depend on it.",
        "FailedResourceClaim" => {
            "Create the ResourceClaimTemplate that the message names, in the Pod's namespace."
        }
        "ProgressLost" => {
            "Raise the Job's backoffLimit, so that it replaces a lost Pod itself, or set spec.retries to let all shards run again."
        }
        "InitContainer" => "The task starts when that container is done. queueTimeout ends the wait.",
        "PullingImage" => "A large image or a slow registry takes time. queueTimeout ends the wait.",
        "Pending" => {
            "No scheduler or controller has acted on it: check its schedulerName, and that its kind's controller runs."
        }
        "Starting" => "The kubelet reports no problem. Ask the cluster's administrator about the Pod's node.",
        "Gated" => "It starts when whoever owns the gate, such as Kueue, removes it.",
        "Suspended" => "It goes on when whoever suspended its workload resumes it.",
        "Concurrency" => {
            "It starts in its turn. Raise spec.priority to move it forward, or spec.concurrency.limit to run more."
        }
        "Parallelism" => "It starts in its turn. Raise its array's parallelism to run more.",
        "Quota" => "It starts when a target's quota has room.",
        "Unschedulable" => "Change what the scheduler's message names, or add a node that fits.",
        "RBAC" | "Unauthorized" => "The operator lacks a permission: tell the cluster's administrator.",
        "NameTaken" => "Another object has the workload's name: delete it, or rename the action.",
        "Deleted" => "Find out who deletes its Pods.",
        "MaxSystemFailuresExceeded" | "MaxRelaunchesExceeded" | "TargetUnreachable" => {
            "The cluster is at fault, not the task: wait until it is mended."
        }
        "WorkloadUnconfirmed" => {
            "Make sure that the workload has stopped before you run it again: the task may still be running."
        }
        "SystemFailure" | "Degraded" => {
            "Nothing if the fault passes. Otherwise tell the cluster's administrator."
        }
        "UpdateRefused" => {
            "Ask the cluster's administrator to let the operator update TaskActions and their status."
        }
        "NoOperator" => {
            "Look at `kubectl get pods -A -l app.kubernetes.io/name=taskaction-operator` and their logs."
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    #[expect(clippy::too_many_lines, reason = "a table")]
    fn advice_fits_its_cause() {
        let failed = json!({"errorState": {"code": "", "message": ""}});
        let plain = json!({"sleep": "1s"});
        let flytes = json!({"taskTemplate": "", "runName": "r"});
        let account = "error looking up service account ml/defualt";
        for (spec, status, problem, message, has_log, says, never_says) in [
            (
                &plain,
                &json!({}),
                "Unschedulable",
                "persistentvolumeclaim \"data\" not found",
                false,
                "PersistentVolumeClaim",
                "requests",
            ),
            (
                &plain,
                &failed,
                "QueueTimeout/Unschedulable",
                "1 Insufficient cpu",
                false,
                "Lower its requests",
                "logs",
            ),
            (
                &plain,
                &failed,
                "QueueTimeout/Quota",
                "exceeded quota",
                false,
                "ran out of time",
                "It starts",
            ),
            (
                &plain,
                &failed,
                "MaxSystemFailuresExceeded/ServiceAccount",
                account,
                false,
                "serviceAccountName",
                "at fault",
            ),
            (
                &plain,
                &json!({}),
                "SystemFailure",
                account,
                false,
                "serviceAccountName",
                "retry",
            ),
            (
                &plain,
                &failed,
                "NonZeroExit",
                "Insufficient funds",
                true,
                "`kubectl taskaction logs a -n ml`",
                "requests",
            ),
            (&plain, &failed, "Timeout", "", false, "more time", "logs"),
            (
                &plain,
                &failed,
                "WorkloadFailed/OOMKilled",
                "",
                true,
                "more memory",
                "cluster",
            ),
            (
                &flytes,
                &failed,
                "ValueError",
                "",
                true,
                "in Flyte",
                "taskaction retry",
            ),
            (
                &plain,
                &failed,
                "AdmissionDenied/Kubelet",
                "",
                false,
                "Change",
                "preview",
            ),
        ] {
            let action =
                json!({"metadata": {"name": "a", "namespace": "ml"}, "spec": spec, "status": status});
            let advice = advice(
                &serde_json::from_value(action).unwrap(),
                problem,
                message,
                has_log,
            )
            .unwrap();
            assert!(
                advice.contains(says) && !advice.contains(never_says),
                "{problem}: {advice}"
            );
        }
    }
}
