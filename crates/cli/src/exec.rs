//! `exec`: finds the running Pod, and leaves the terminal to `kubectl exec`.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use taskaction_api::{AttemptRecord, TaskAction};
use tokio::process::Command;

use crate::{
    Error,
    arguments::Exec,
    array::Runs,
    logs::items::child_with,
    output, pods,
    session::{Session, has_ended},
    site::Site,
};

pub async fn exec(session: &Session, options: &Exec) -> Result<(), Error> {
    let action = action_or_item(session, &options.name, options.place.index).await?;
    let (name, namespace) = (&options.name, &session.namespace);
    if has_ended(&action) {
        return Err(Error::Input(format!(
            "it has ended; `kubectl taskaction debug {name} -n {namespace}` makes a Pod like its last"
        )));
    }
    let record = last_workload(&action)?;
    let found = pods::of(session, &action, record).await?;
    if found.pods.is_empty() {
        return Err(pods::none_found(session, &action, record).await);
    }
    let not_running = || {
        Error::Input(format!(
            "it is not running; see `kubectl taskaction why {name} -n {namespace}`"
        ))
    };
    let is_running = |pod: &&Pod| pods::running_since(pod).is_some() || options.place.container.is_some();
    let pod = found.pods.iter().find(is_running).ok_or_else(not_running)?;
    if found.pods.len() > 1 {
        output::note(&format!(
            "entering {}, the first of its Pods that runs",
            pod.name_any()
        ));
    }
    let container = options
        .place
        .container
        .as_ref()
        .or(pods::primary(pod))
        .map_or("", String::as_str);
    let flags = [("--stdin", options.stdin), ("--tty", options.tty)];
    enter(&found.site, (pod, container), flags, &options.command).await
}

/// For an array, the child that ran the item last.
pub async fn action_or_item(session: &Session, name: &str, index: Option<u32>) -> Result<TaskAction, Error> {
    let action = session.action(name).await?;
    match (&action.spec.array, index) {
        (None, None) => Ok(action),
        (Some(_), Some(index)) => child_with(session, &Runs::of(session, &action).await?, index).await,
        (Some(_), None) => Err(Error::Input(format!(
            "{name} is an array: name an item with --index"
        ))),
        (None, Some(_)) => Err(Error::not_an_array(name)),
    }
}

pub fn last_workload(action: &TaskAction) -> Result<&AttemptRecord, Error> {
    let last = action
        .status
        .as_ref()
        .and_then(|status| status.attempt_history.last());
    last.filter(|_| pods::has_pods(action))
        .ok_or_else(|| Error::Input(format!("{} has had no Pod", action.name_any())))
}

/// The command's exit code becomes ours.
pub async fn enter(
    site: &Site,
    (pod, container): (&Pod, &str),
    flags: [(&str, bool); 2],
    command: &[String],
) -> Result<(), Error> {
    let needs_a_file =
        || Error::Input("this command runs kubectl, which needs the kubeconfig as a file".to_owned());
    let mut kubectl = Command::new("kubectl");
    kubectl
        .envs(site.kubeconfig_paths.iter().map(|paths| ("KUBECONFIG", paths)))
        .args(site.kubectl_flags.as_ref().ok_or_else(needs_a_file)?)
        .args(["exec", &pod.name_any(), "--container", container, "--namespace"])
        .args(pod.namespace())
        .args(
            flags
                .into_iter()
                .filter_map(|(flag, is_set)| is_set.then_some(flag)),
        )
        .arg("--")
        .args(command);
    let status = kubectl
        .status()
        .await
        .map_err(|error| Error::Input(format!("cannot run kubectl: {error}")))?;
    status
        .success()
        .then_some(())
        .ok_or(Error::OfTheCommand(status.code().unwrap_or(1)))
}
