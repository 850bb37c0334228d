use std::{fs, time::Duration};

use serde_json::json;

use crate::{Options, Settings};

#[test]
fn reads_files_in_the_charts_shape_and_warns_of_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        (
            "000-core.yaml",
            "Executor: {MaxSystemFailures: '5', leaderElect: true, gc: {maxTTL: 2h}}\ndatabase: {password: hunter2}",
        ),
        (
            "001-plugins.yaml",
            "plugins:\n  k8s:\n    default-env-vars:\n      - _U_INSECURE: true\n      - Port: 8090\n    typo: 1",
        ),
        (
            "003-storage.yaml",
            "storage: {type: stow, container: data, stow: {kind: s3, config: {disable_ssl: true, v2_signing: true}}}",
        ),
        (
            "013-secrets.yaml",
            "storage: {stow: {config: {secret_key: hunter2}}}\nexecutor: {EventsServiceURL: 'http://flyte:8090'}",
        ),
        ("100-empty.yaml", ""),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let settings = Settings::load(
        &[format!("{}/*.yaml", folder.path().display())],
        Options::default(),
    )
    .unwrap();
    assert_eq!(
        (settings.max_system_failures(), settings.keep_finished),
        (Some(5), Some(Duration::from_hours(2)))
    );
    assert_eq!(
        json!(settings.k8s().default_env_vars),
        json!({"_U_INSECURE": "true", "Port": "8090"})
    );
    assert_eq!(
        json!(settings.files.storage.config()),
        json!({"disable_ssl": "true", "secret_key": "hunter2", "v2_signing": "true"})
    );
    assert_eq!(settings.storage_prefixes, ["s3://data".parse().unwrap()]);
    let subjects = [
        "plugins.k8s.typo",
        "storage.stow.config.v2_signing",
        "flyte.cacheUrl",
    ];
    assert_eq!(settings.warnings.len(), subjects.len(), "{:?}", settings.warnings);
    for (warning, subject) in settings.warnings.iter().zip(subjects) {
        assert!(
            warning.to_lowercase().contains(&subject.to_lowercase()),
            "{warning}"
        );
    }
    assert!(!settings.warnings.concat().contains("hunter2"));
}

#[test]
fn without_files_nothing_is_contacted_or_collected() {
    let settings = Settings::load(&[], Options::default()).unwrap();
    assert_eq!(
        (settings.events_url, settings.cache_url, settings.keep_finished),
        (None, None, None)
    );
    assert!(settings.storage_prefixes.is_empty() && settings.warnings.is_empty());
    let local = Settings::new(
        Some(&json!({"storage": {"type": "local", "container": "data"}})),
        Options::default(),
    );
    assert!(local.unwrap().storage_prefixes.is_empty());
}

#[test]
fn a_mistake_is_named() {
    let error = |config| {
        Settings::new(Some(&config), Options::default())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(
        error(json!({"executor": {"gc": {"maxTTL": "soon"}}}))
            .contains("executor.gc.maxTtl: \"soon\" is not a duration")
    );
    assert!(error(json!({"executor": {"eventsServiceUrl": "flyte:8090"}})).contains("flyte.eventsUrl"));
    let unmatched = Settings::load(&["/nonexistent/*.yaml".to_owned()], Options::default());
    assert!(
        unmatched
            .err()
            .unwrap()
            .to_string()
            .contains("no file matches /nonexistent/*.yaml")
    );
}

#[test]
fn the_defaults_follow_flytes_own_namespace_and_prefix() {
    let config = json!({"actions": {"kubernetes": {"namespace": "tasks"}}, "runs": {"storagePrefix": "gs://runs/all", "server": {}}});
    let settings = Settings::new(Some(&config), Options::default()).unwrap();
    assert_eq!(
        (&settings.namespaces, &settings.storage_prefixes),
        (&vec!["tasks".to_owned()], &vec!["gs://runs/all".parse().unwrap()])
    );
    assert!(
        settings.warnings[0].starts_with("executor.leaderElect is not true"),
        "{:?}",
        settings.warnings
    );
    let narrowed = Settings::new(
        Some(&config),
        serde_json::from_value(json!({"namespaces": ["flyte"]})).unwrap(),
    )
    .unwrap();
    assert!(
        narrowed.warnings[1].starts_with("flyte.namespaces lacks tasks"),
        "{:?}",
        narrowed.warnings
    );
}
