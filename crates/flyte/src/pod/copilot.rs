//! The containers that move inputs and outputs for a task that has no SDK.

use data_encoding::BASE64;
use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, Volume, VolumeMount};
use prost::Message;
use serde_json::json;
use taskaction_api::duration;
use taskaction_lifecycle::Fault;

use super::Draft;
use crate::{
    settings::Copilot,
    task::{FlyteTask, bad_task},
};

const CONFIG_VOLUME: &str = "flyte-copilot-storage-config";
const CONFIG_PATH: &str = "/etc/flyte/copilot";
const CREDENTIAL_KEYS: [&str; 4] = ["secret_key", "token", "key", "json"];

pub fn add(draft: &mut Draft, task: &FlyteTask, attempt: i32) -> Result<(), Fault> {
    let (Some(data), Some(interface)) = (draft.copilot.clone(), &task.template.interface) else {
        return Ok(());
    };
    let config = &task.settings.k8s().co_pilot;
    let outputs = task.directory(attempt).to_string();
    let or = |own: &String, default: &String| {
        if own.is_empty() {
            default.clone()
        } else {
            own.clone()
        }
    };
    if let Some(inputs) = interface
        .inputs
        .as_ref()
        .filter(|inputs| !inputs.variables.is_empty())
    {
        let folder = or(&data.input_path, &config.default_input_path);
        let args = [
            ["--from-remote", &task.input_prefix.join("inputs.pb").to_string()],
            ["--to-output-prefix", &outputs],
            ["--to-local-dir", &folder],
            ["--format", data.format().as_str_name()],
            ["--file-input-layout", data.file_input_layout().as_str_name()],
            ["--input-interface", &BASE64.encode(&inputs.encode_to_vec())],
        ];
        let mount = share(draft, &config.input_vol_name, &folder);
        let downloader = container(
            task,
            "downloader",
            &[&["download"], args.as_flattened()].concat(),
            &mount,
        )?;
        draft
            .spec
            .init_containers
            .get_or_insert_default()
            .push(downloader);
    }
    if !task.output_variables().is_empty() {
        let folder = or(&data.output_path, &config.default_output_path);
        let args = [
            ["--timeout", &duration::format(config.timeout.0)],
            ["--to-raw-output", &outputs],
            ["--to-output-prefix", &outputs],
            ["--from-local-dir", &folder],
            ["--interface", &BASE64.encode(&interface.encode_to_vec())],
        ];
        let mount = share(draft, &config.output_vol_name, &folder);
        let uploader = container(
            task,
            "uploader",
            &[&["sidecar"], args.as_flattened()].concat(),
            &mount,
        )?;
        draft.spec.init_containers.get_or_insert_default().insert(
            0,
            Container {
                restart_policy: Some("Always".to_owned()),
                ..uploader
            },
        );
        draft.spec.termination_grace_period_seconds = config.timeout.0.as_secs().try_into().ok();
    }
    if !config.storage_config_secret_name.is_empty() {
        let sources = json!([{"secret": {"name": config.storage_config_secret_name}}]);
        let volume = json!({"name": CONFIG_VOLUME, "projected": {"defaultMode": 0o444, "sources": sources}});
        draft
            .spec
            .volumes
            .get_or_insert_default()
            .extend(serde_json::from_value::<Volume>(volume));
    }
    Ok(())
}

fn share(draft: &mut Draft, name: &str, folder: &str) -> VolumeMount {
    let mount = VolumeMount {
        name: name.to_owned(),
        mount_path: folder.to_owned(),
        ..VolumeMount::default()
    };
    let volume = Volume {
        name: name.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    };
    draft.mount_in_primary(volume, mount.clone());
    mount
}

fn container(task: &FlyteTask, role: &str, args: &[&str], mount: &VolumeMount) -> Result<Container, Fault> {
    let config = &task.settings.k8s().co_pilot;
    let mut mounts = vec![json!(mount)];
    if !config.storage_config_secret_name.is_empty() {
        mounts.push(json!({"name": CONFIG_VOLUME, "mountPath": CONFIG_PATH, "readOnly": true}));
    }
    let size = json!({"cpu": config.cpu, "memory": config.memory});
    let container = json!({
        "name": format!("{}{role}", config.name),
        "image": config.image,
        "imagePullPolicy": "IfNotPresent",
        "command": command(task, config)?,
        "args": args,
        "workingDir": "/",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": size, "limits": size},
        "volumeMounts": mounts,
    });
    serde_json::from_value(container).map_err(|error| bad_task(error.to_string()))
}

fn command(task: &FlyteTask, config: &Copilot) -> Result<Vec<String>, Fault> {
    let files = &task.settings.files;
    let store = config.storage_config_override.as_ref().unwrap_or(&files.storage);
    let mut command = vec![
        "/bin/flyte-copilot".to_owned(),
        "--storage.limits.maxDownloadMBs=0".to_owned(),
        format!("--logger.level={}", files.logger.level.unwrap_or(3)),
    ];
    command.extend(
        store
            .enable_multicontainer
            .then(|| "--storage.enable-multicontainer".to_owned()),
    );
    command.extend((!store.container.is_empty()).then(|| format!("--storage.container={}", store.container)));
    command.push(format!(
        "--storage.type={}",
        store.r#type.as_deref().unwrap_or("stow")
    ));
    let has_secret = !config.storage_config_secret_name.is_empty();
    if has_secret {
        command.extend(["--config".to_owned(), format!("{CONFIG_PATH}/*.yaml")]);
    }
    if !has_secret || config.storage_config_override.is_some() {
        for (key, value) in store.config() {
            if CREDENTIAL_KEYS.contains(&key.as_str()) {
                return Err(bad_task(
                    "copilot would need the store's key on its command line, where anyone could read it: \
                     put the storage settings in the Secret of plugins.k8s.co-pilot.storage-config-secret-name",
                ));
            }
            command.extend(["--storage.stow.config".to_owned(), format!("{key}={value}")]);
        }
        command.push(format!("--storage.stow.kind={}", store.kind()));
    }
    Ok(command)
}
