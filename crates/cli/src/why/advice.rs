/// What to do about a cause, which is `Code`, `Code/Cause` or a state. NAME stands for the action's.
pub fn advice(cause: &str) -> Option<&'static str> {
    Some(match cause.split('/').next()? {
        "AdmissionDenied" => {
            "Change what the message names; `kubectl taskaction preview -f FILE` shows whether it passes."
        }
        "InvalidSpec" | "BadTaskSpecification" | "InvalidImageName" | "StartError" => {
            "Correct the spec and submit it as a new action."
        }
        "PluginNotFound" => "This operator cannot run that kind of work.",
        "NonZeroExit" | "WorkloadFailed" => {
            "Read `kubectl taskaction logs NAME`; `kubectl taskaction retry NAME` runs it again."
        }
        "Suspended" => "It goes on when whoever suspended its workload resumes it.",
        "OOMKilled" => "Give the container more memory, or set spec.onOutOfMemory with spec.retries.",
        "Timeout" | "DeadlineExceeded" => {
            "Allow more time, or read `kubectl taskaction logs NAME` for what took it."
        }
        "QueueTimeout" => "Remove what kept it waiting, then `kubectl taskaction retry NAME`.",
        "ImagePullBackOff" => "Check the image's name and the Pod's imagePullSecrets.",
        "CreateContainerConfigError" | "FailedMount" | "SecretNotFound" => {
            "Create what the message names, in the Pod's namespace."
        }
        "MaxSystemFailuresExceeded" | "MaxRelaunchesExceeded" | "TargetUnreachable" => {
            "The cluster is at fault, not the task. Once it is mended, `kubectl taskaction retry NAME`."
        }
        "WorkloadUnconfirmed" => {
            "Make sure that the Pod's node is off before you retry: the task may still be running."
        }
        "Quota" => "It starts when the quota has room: see `kubectl describe resourcequota`.",
        "Unschedulable" => "Lower its requests, or add a node that fits them.",
        "SystemFailure" | "Degraded" => {
            "Nothing if the fault passes. Otherwise tell the cluster's administrator."
        }
        "NoOperator" => {
            "Look at `kubectl get pods -A -l app.kubernetes.io/name=taskaction-operator` and their logs."
        }
        "Paused" => "Answer it with `kubectl taskaction signal NAME VALUE`.",
        _ => return None,
    })
}
