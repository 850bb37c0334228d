//! The variables that tell a task who it is.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, Container, EnvFromSource, EnvVar, EnvVarSource, ObjectFieldSelector, SecretEnvSource,
};

use crate::task::FlyteTask;

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.to_owned(),
        value: Some(value.to_owned()),
        value_from: None,
    }
}

/// Nothing is removed: of two variables with one name, the later wins.
pub fn append(container: &mut Container, task: &FlyteTask, attempt: i32) {
    let names = &task.names;
    let config = task.settings.k8s();
    let env = container.env.get_or_insert_default();
    let field_ref = Some(ObjectFieldSelector {
        field_path: "metadata.name".to_owned(),
        api_version: None,
    });
    env.extend([
        variable("FLYTE_INTERNAL_EXECUTION_ID", &names.run),
        variable("FLYTE_INTERNAL_EXECUTION_PROJECT", &names.project),
        variable("FLYTE_INTERNAL_EXECUTION_DOMAIN", &names.domain),
        EnvVar {
            name: "_F_PN".to_owned(),
            value: None,
            value_from: Some(EnvVarSource {
                field_ref,
                ..Default::default()
            }),
        },
        variable("FLYTE_ATTEMPT_NUMBER", &attempt.saturating_sub(1).to_string()),
    ]);
    if let Some(id) = &task.template.id {
        for prefix in ["FLYTE_INTERNAL_TASK", "FLYTE_INTERNAL"] {
            let parts = [
                ("PROJECT", &id.project),
                ("DOMAIN", &id.domain),
                ("NAME", &id.name),
                ("VERSION", &id.version),
            ];
            env.extend(parts.map(|(part, value)| variable(&format!("{prefix}_{part}"), value)));
        }
    }
    env.extend(
        of_the_run(task)
            .iter()
            .chain(&config.default_env_vars)
            .map(|(name, value)| variable(name, value)),
    );
    let from_ours =
        |(name, ours): (&String, &String)| variable(name, &std::env::var(ours).unwrap_or_default());
    env.extend(config.default_env_vars_from_env.iter().map(from_ours));

    let secrets = config.default_env_from_secrets.iter().map(|name| EnvFromSource {
        secret_ref: Some(SecretEnvSource {
            name: name.clone(),
            optional: Some(true),
        }),
        ..EnvFromSource::default()
    });
    let config_maps = config
        .default_env_from_configmaps
        .iter()
        .map(|name| EnvFromSource {
            config_map_ref: Some(ConfigMapEnvSource {
                name: name.clone(),
                optional: Some(true),
            }),
            ..EnvFromSource::default()
        });
    for source in secrets.chain(config_maps) {
        container.env_from.get_or_insert_default().push(source);
    }
}

pub fn of_the_run(task: &FlyteTask) -> BTreeMap<String, String> {
    let names = &task.names;
    let mut variables = task.env_vars.clone();
    let fixed = [
        ("ACTION_NAME", names.action.as_str()),
        ("RUN_NAME", &names.run),
        ("_U_RUN_BASE", &task.run_output_base),
        ("_U_ORG_NAME", "local"),
    ];
    variables.extend(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
    variables
}
