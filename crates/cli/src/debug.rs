//! `debug`: a shell in a new Pod that is made like an attempt's.

use std::{
    io::{IsTerminal, stdin},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::{Value, json};
use taskaction_api::{TaskAction, text};
use taskaction_workloads::RUNNER_CONTAINER;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{
    Error,
    arguments::Debug,
    exec::{action_or_item, enter, last_workload},
    output, pods, preview, run,
    session::Session,
    site::Site,
};

/// It ends a Pod whose `debug` was killed before it could remove it.
const LONGEST_LIFE: Duration = Duration::from_hours(8);
const POLL: Duration = Duration::from_millis(500);
/// The scheduler and the API server set these anew.
const OF_THAT_POD: [&str; 7] = [
    "nodeName",
    "hostname",
    "subdomain",
    "schedulingGates",
    "ephemeralContainers",
    "priority",
    "overhead",
];
const OF_THE_TASK: [&str; 7] = [
    "args",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "lifecycle",
    "restartPolicy",
    "restartPolicyRules",
];

pub async fn debug(session: &Session, options: &Debug) -> Result<(), Error> {
    let action = action_or_item(session, &options.name, options.place.index).await?;
    let (site, model) = model(session, &action).await?;
    let container = options
        .place
        .container
        .as_ref()
        .or(pods::primary(&model))
        .cloned()
        .unwrap_or_default();
    let wanted = like(&model, &container, options.image.as_deref())?;
    let api = Api::<Pod>::namespaced(site.client.clone(), &model.namespace().unwrap_or_default());
    // Listening starts before the create, so that no signal leaves the Pod behind.
    let interrupt = run::interrupt()?;
    let mut hangup = signal(SignalKind::hangup())
        .map_err(|error| Error::Input(format!("cannot listen for signals: {error}")))?;
    let pod = api.create(&PostParams::default(), &wanted).await?;
    let command = if options.command.is_empty() {
        &["sh".to_owned()][..]
    } else {
        &options.command
    };
    let work = async {
        until_it_runs(&api, &pod.name_any(), &container).await?;
        enter(
            &site,
            (&pod, &container),
            [("--stdin", true), ("--tty", stdin().is_terminal())],
            command,
        )
        .await
    };
    let result = tokio::select! {
        result = work => result,
        signal = interrupt => Err(Error::Interrupted(signal)),
        _ = hangup.recv() => Err(Error::Interrupted(SignalKind::hangup().as_raw_value())),
    };
    match api.delete(&pod.name_any(), &DeleteParams::default()).await {
        Ok(_) => output::note(&format!("{} is removed", pod.name_any())),
        Err(error) => output::note(&format!(
            "warning: cannot remove {}: {}",
            pod.name_any(),
            Error::from(error)
        )),
    }
    result
}

/// The Pod that failed or, if that is gone, the one that the operator would create.
async fn model(session: &Session, action: &TaskAction) -> Result<(Site, Pod), Error> {
    let record = last_workload(action)?;
    let mut found = pods::of(session, action, record).await?;
    found
        .pods
        .sort_by_key(|pod| pod.status.as_ref().and_then(|it| it.phase.as_deref()) != Some("Failed"));
    if let Some(pod) = found.pods.into_iter().next() {
        return Ok((found.site, pod));
    }
    let why = pods::none_found(session, action, record).await;
    let rebuilt = if matches!(why, Error::Input(_)) {
        preview::first_pod(session, action, &record.target).await
    } else {
        None
    };
    Ok((found.site, rebuilt.ok_or(why)?))
}

/// It has no label, annotation or owner of the original, so that nothing takes it for the action's, and no Service for its own.
fn like(model: &Pod, container: &str, image: Option<&str>) -> Result<Pod, Error> {
    let mut spec = json!(model.spec);
    let mut containers = spec["containers"].as_array().into_iter().flatten();
    let mut main = containers
        .find(|it| it["name"] == container)
        .cloned()
        .ok_or_else(|| Error::Input(format!("its Pod has no container named {container}")))?;
    let words = ["command", "args"]
        .into_iter()
        .filter_map(|field| main[field].as_array())
        .flatten();
    let mut mounts = main["volumeMounts"].as_array().into_iter().flatten();
    if mounts.any(|mount| mount["name"] == RUNNER_CONTAINER) {
        output::note("its items shared this Pod, so the shell has no item's own variables");
    } else if main["command"].is_array() {
        output::note(&format!(
            "the task's command was {}",
            words.cloned().collect::<Value>()
        ));
    }
    remove(&mut main, &OF_THE_TASK);
    remove(&mut spec, &OF_THAT_POD);
    // A shell that waits for input needs no other program of the image to keep the Pod alive.
    (main["command"], main["stdin"]) = (json!(["sh"]), json!(true));
    if let Some(image) = image {
        main["image"] = json!(image);
    }
    // Its other containers would do their part of the task again.
    spec["containers"] = json!([main]);
    spec["restartPolicy"] = json!("Never");
    spec["terminationGracePeriodSeconds"] = json!(1);
    spec["activeDeadlineSeconds"] = json!(LONGEST_LIFE.as_secs());
    let name = format!("{}-debug-", text::name_stem(&model.name_any(), 45));
    serde_json::from_value(json!({"metadata": {"generateName": name}, "spec": spec}))
        .map_err(|error| Error::Input(error.to_string()))
}

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(all) = object.as_object_mut() {
        all.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

async fn until_it_runs(api: &Api<Pod>, name: &str, container: &str) -> Result<(), Error> {
    let mut shown = String::new();
    loop {
        let pod = api.get(name).await?;
        let states = || pods::statuses(&pod).filter_map(|it| Some((&it.name, it.state.as_ref()?)));
        if states().any(|(name, state)| name == container && state.running.is_some()) {
            return Ok(());
        }
        let status = pod.status.clone().unwrap_or_default();
        let of_containers = states().find_map(|(_, it)| {
            it.waiting
                .as_ref()
                .and_then(|it| it.message.clone())
                .or_else(|| it.terminated.as_ref()?.message.clone())
        });
        let why = of_containers.or(status.message).or(status
            .conditions
            .into_iter()
            .flatten()
            .find(|it| it.type_ == "PodScheduled")
            .and_then(|it| it.message));
        if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
            let why = why.unwrap_or("a container has exited".to_owned());
            return Err(Error::Failed(format!(
                "{name} cannot start: {why}; if the image has no sh, give --image"
            )));
        }
        let line = format!(
            "waiting for {name}{}",
            why.map(|why| format!(": {why}")).unwrap_or_default()
        );
        if line != shown {
            output::note(&line);
            shown = line;
        }
        sleep(POLL).await;
    }
}
