//! What the operator would create, and what the cluster would say to it.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde_json::{Value, json};
use taskaction_api::{ARRAY_LABEL, TaskAction, TaskActionStatus, Timestamp};
use taskaction_cluster::Collection;
use taskaction_flyte::{FlyteTranslator, work_to_preview};
use taskaction_lifecycle::{Action, Cause, Fault, LOCAL_TARGET, Owner, Verdict, array::NewChild};
use taskaction_plugin::classify_refusal;
use taskaction_settings::Config;
use taskaction_translate::{Array, Spec, Translators};
use taskaction_workloads::Rendered;
use tokio::time::timeout;

use crate::{
    Error,
    arguments::{Format, Preview},
    installed,
    manifests::{self, Manifest},
    output::{self, note},
    session::Session,
};

/// Actions whose dry runs are in flight at once.
const CONCURRENCY: usize = 8;
/// Stands for the action's UID, which only a cluster can give.
const PLACEHOLDER_UID: &str = "00000000-0000-0000-0000-000000000000";
/// Stands for the runner's image, if the operator's settings are not known.
const PLACEHOLDER_IMAGE: &str = "taskaction-operator";
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn preview(session: &Session, options: Preview) -> Result<(), Error> {
    let config = Config::from_files(options.config.clone(), options.flyte_config.clone())
        .map_err(|error| Error::Input(error.to_string()))?;
    let mut manifests = manifests::read(&options.files, session)?;
    let cluster = match if options.offline {
        Err("--offline".to_owned())
    } else {
        reach(session).await
    } {
        Ok(client) => Some(client),
        Err(why) if options.require_cluster => return Err(Error::Cluster(why)),
        Err(why) => {
            note(&format!(
                "skipped the cluster's checks (validation, admission, quota): {why}"
            ));
            None
        }
    };
    let (config, lacks_targets) = settings(config, cluster, &mut manifests, &options).await;
    let mut workloads = Vec::new();
    let mut denials = 0;
    let mut unchecked = usize::from(lacks_targets);
    let mut mistakes = Vec::new();
    let flyte = Arc::new(FlyteTranslator::offline(config.flyte.clone()));
    let translators = Translators {
        all: vec![flyte],
        targets: config.targets.clone(),
    };
    let previewed = stream::iter(&manifests).map(async |manifest| {
        let first = first_child(&manifest.action)?;
        let rendered = render(
            first.as_ref().unwrap_or(&manifest.action),
            &translators,
            &config,
            cluster,
        )
        .await?;
        let verdicts = join_all(
            rendered
                .iter()
                .map(|rendered| ask_cluster(rendered, cluster, &config)),
        )
        .await;
        Ok::<Vec<_>, Fault>(rendered.into_iter().zip(verdicts).collect())
    });
    let mut previewed = pin!(stream::iter(&manifests).zip(previewed.buffered(CONCURRENCY)));
    while let Some((manifest, previewed)) = previewed.next().await {
        let metadata = &manifest.action["metadata"];
        let name = metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str())
            .unwrap_or_default();
        match previewed {
            Ok(all) if all.is_empty() => note(&format!("{name}: creates no workload")),
            Ok(all) => {
                for (rendered, (check, verdict)) in all {
                    for remark in rendered
                        .skipped
                        .iter()
                        .map(|what| format!("skipped {what}"))
                        .chain(verdict)
                    {
                        note(&format!("{name} on {}: {remark}", rendered.target));
                    }
                    denials += usize::from(check == Check::Denied);
                    unchecked += usize::from(check == Check::Unknown);
                    workloads.extend(rendered.workload);
                }
            }
            Err(fault) => {
                let field = fault
                    .message
                    .split(':')
                    .next()
                    .filter(|field| field.starts_with("spec"))
                    .unwrap_or("spec");
                mistakes.push(manifest.document.error_at(field, &fault.message).to_string());
            }
        }
    }
    print(session.format, &workloads);
    match (mistakes.is_empty(), denials) {
        (false, _) => Err(Error::Input(mistakes.join("\n"))),
        (true, 0) if options.require_cluster && unchecked > 0 => Err(Error::Cluster(format!(
            "the cluster has not checked {unchecked} of the workloads"
        ))),
        (true, 0) => Ok(()),
        (true, count) => Err(Error::Failed(format!("{count} denied"))),
    }
}

/// Those of the installed operator take the place of the defaults. It also says whether the manifests have lost their
/// targets, because those are not known.
async fn settings(
    mut config: Config,
    cluster: Option<&Client>,
    manifests: &mut [Manifest],
    options: &Preview,
) -> (Config, bool) {
    let mut lacks_targets = false;
    if let Some(client) = cluster.filter(|_| options.config.is_none()) {
        let namespace = manifests
            .first()
            .and_then(|first| first.action["metadata"]["namespace"].as_str());
        match installed::settings(client, namespace.unwrap_or_default(), &options.flyte_config).await {
            Ok((source, installed)) => {
                note(&format!("using the operator's settings from {source}"));
                config = installed;
            }
            Err(why) if manifests.iter().any(|it| it.action["spec"]["targets"].is_array()) => {
                note(&format!(
                    "skipped the installed operator's targets, which --config can give: {why}"
                ));
                lacks_targets = true;
                for manifest in manifests.iter_mut() {
                    manifest.action["spec"]
                        .as_object_mut()
                        .map(|spec| spec.remove("targets"));
                }
            }
            Err(_) => {}
        }
    }
    if config.runner_image.is_none() {
        config.targets =
            Arc::new(Arc::unwrap_or_clone(config.targets).with_runner_image(Some(PLACEHOLDER_IMAGE)));
    }
    (config, lacks_targets)
}

/// The first Pod that the operator would create for a stored action on this target.
pub async fn first_pod(session: &Session, action: &TaskAction, target: &str) -> Option<Pod> {
    let defaults = Config::from_files(None, Vec::new()).ok()?;
    let config = session.settings().await.unwrap_or(&defaults);
    let translators = Translators {
        all: Vec::new(),
        targets: config.targets.clone(),
    };
    let all = render(&json!(action), &translators, config, None).await.ok()?;
    let Rendered {
        workload,
        member_pods,
        ..
    } = all.into_iter().find(|it| it.target == target)?;
    serde_json::from_value(member_pods.into_iter().next().or(workload.ok())?).ok()
}

/// For an array: the child that runs its first item. It also says how many items there are.
fn first_child(manifest: &Value) -> Result<Option<Value>, Fault> {
    let spec = Spec::decode(&manifest["spec"].to_string()).fields;
    if spec.array.is_none() {
        return Ok(None);
    }
    let action = action_of(manifest);
    let array = Array::new(&action.name, spec)?;
    let (items, pods) = (array.parts.selected().len(), array.parts.count());
    note(&format!(
        "{}: an array of {items} items in {pods} Pods; the first is shown",
        action.name
    ));
    let part = array.parts.around(array.parts.selected().first().unwrap_or(0));
    let first = NewChild {
        start: part.start,
        indexes: array.parts.selected().within(part),
    };
    Ok(Some(array.child(&action, &first)))
}

fn action_of(manifest: &Value) -> Action {
    let text = |field: &str| manifest["metadata"][field].as_str().map(str::to_owned);
    let entries =
        |field: &str| serde_json::from_value(manifest["metadata"][field].clone()).unwrap_or_default();
    Action {
        namespace: text("namespace").unwrap_or_default(),
        name: text("name").unwrap_or(text("generateName").unwrap_or_default() + "xxxxx"),
        uid: PLACEHOLDER_UID.to_owned(),
        created_at: Timestamp::now(),
        labels: entries("labels"),
        annotations: entries("annotations"),
        array: manifest["metadata"]["labels"][ARRAY_LABEL]
            .as_str()
            .map(|name| Owner {
                name: name.to_owned(),
                uid: PLACEHOLDER_UID.to_owned(),
            }),
        ..Action::default()
    }
}

/// The action's first workload on each of its targets. An error means that it would fail on any target.
async fn render(
    manifest: &Value,
    translators: &Translators,
    config: &Config,
    cluster: Option<&Client>,
) -> Result<Vec<Rendered>, Fault> {
    let spec = Spec::decode(&manifest.get("spec").map_or("{}".to_owned(), Value::to_string));
    let action = Action {
        name_limit: translators.name_limit(&spec.fields),
        ..action_of(manifest)
    };
    let task = translators.task(
        translators.configure(action, &spec.fields),
        &spec,
        &TaskActionStatus::default(),
        false,
    );
    let mut task =
        task.map_err(|it| Fault::new(Verdict::Invalid, Cause::Code(it.fixed_code()), it.message))?;
    task.work = work_to_preview(task.work)?;
    let listed = task.action.targets.iter().map(|choice| choice.name.as_str());
    let mut all = Vec::new();
    for name in listed.chain(task.action.targets.is_empty().then_some(LOCAL_TARGET)) {
        if let Some(target) = config.targets.get(name) {
            all.extend(taskaction_workloads::preview(&task, target, &config.allowed_kinds, cluster).await?);
        }
    }
    Ok(all)
}

async fn reach(session: &Session) -> Result<&Client, String> {
    session
        .sites
        .own
        .connection
        .log_in()
        .await
        .map_err(|error| error.to_string())?;
    match timeout(PATIENCE, session.client.apiserver_version()).await {
        Ok(answer) => answer
            .map(|_| &session.client)
            .map_err(|error| Error::from(error).to_string()),
        Err(_) => Err(format!("unreachable: no answer within {PATIENCE:?}")),
    }
}

#[derive(PartialEq)]
enum Check {
    Passed,
    Denied,
    /// It was skipped, or ended before every admission check had its say.
    Unknown,
}

/// The outcome of the dry run, and what there is to say about it.
async fn ask_cluster(
    rendered: &Rendered,
    cluster: Option<&Client>,
    config: &Config,
) -> (Check, Option<String>) {
    let fault = match (&rendered.workload, cluster) {
        (Err(fault), _) => fault.clone(),
        (Ok(_), None) => return (Check::Unknown, None),
        (Ok(_), Some(_)) if rendered.is_remote => {
            return (
                Check::Unknown,
                Some("skipped the dry run: it is another cluster".to_owned()),
            );
        }
        (Ok(workload), Some(client)) => match dry_run(client, rendered, workload, config).await {
            Ok(()) => return (Check::Passed, Some("accepted".to_owned())),
            Err(fault) => fault,
        },
    };
    let is_about_the_caller = [
        Cause::RBAC,
        Cause::Unauthorized,
        Cause::NameTaken,
        Cause::Unreachable,
    ]
    .contains(&fault.cause);
    let (check, meaning) = match fault.verdict {
        // Admission comes before the check of the name.
        _ if fault.cause == Cause::NameTaken && rendered.member_pods.is_empty() => {
            (Check::Passed, "skipped the dry run")
        }
        _ if is_about_the_caller => (Check::Unknown, "skipped the dry run"),
        Verdict::Denied | Verdict::Invalid => (Check::Denied, "denied"),
        Verdict::Wait => (
            if fault.cause == Cause::Quota {
                Check::Passed
            } else {
                Check::Unknown
            },
            "would wait",
        ),
        Verdict::System => (Check::Unknown, "would count a system failure"),
    };
    (check, Some(format!("{meaning} ({}): {fault}", fault.cause)))
}

/// Submits the workload as a dry run, and then a Pod from each of its templates.
async fn dry_run(
    client: &Client,
    rendered: &Rendered,
    workload: &Value,
    config: &Config,
) -> Result<(), Fault> {
    let classify = |error| classify_refusal(&error, &config.verdict_rules);
    // There is no action yet to own it.
    let mut unowned = workload.clone();
    unowned["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("ownerReferences"));
    let namespace = workload["metadata"]["namespace"].as_str().unwrap_or_default();
    Collection::new(client.clone(), rendered.kind.clone())
        .dry_run(namespace, &unowned)
        .await
        .map_err(classify)?;
    for pod in &rendered.member_pods {
        match Collection::of::<Pod>(client.clone())
            .dry_run(namespace, pod)
            .await
            .map_err(classify)
        {
            // An operator may complete a template, so one that is not a valid Pod by itself proves nothing.
            Err(fault) if fault.cause != Cause::Invalid => return Err(fault),
            _ => {}
        }
    }
    Ok(())
}

fn print(format: Option<Format>, workloads: &[Value]) {
    if let Some(Format::Json) = format {
        return output::data(Format::Json, &output::list(json!(workloads)));
    }
    output::documents(workloads);
}
