//! Installs one version, and lists what it accepts and what it prints.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::{Operator, built, output, run},
    repository,
};
use tokio::process::Command;

use crate::{chart::helm, flyte::rig::Rig};

/// The chart and the programs of one version.
pub struct Version {
    pub chart: PathBuf,
    pub operator: PathBuf,
    pub plugin: PathBuf,
}

impl Version {
    /// `variable` names the folder of a release.
    pub fn released(variable: &str) -> Result<Self> {
        let root = std::env::var_os(variable).context("the release is not built: use `make scenarios`")?;
        let root = Path::new(&root);
        Ok(Self {
            chart: root.join("charts/taskaction-operator"),
            operator: root.join("bin/taskaction-operator"),
            plugin: root.join("bin/kubectl-taskaction"),
        })
    }

    pub fn current() -> Result<Self> {
        Ok(Self {
            chart: repository("charts/taskaction-operator"),
            operator: built("taskaction-operator")?,
            plugin: built("kubectl-taskaction")?,
        })
    }

    /// Installs or upgrades the chart. This cluster has no node, so the test then runs the operator
    /// itself, with the settings that the chart rendered and the permissions that it granted.
    pub async fn install(&self, rig: &Rig) -> Result<Operator> {
        let cluster = &rig.cluster;
        let values = rig.file("values");
        let arguments = format!(
            "upgrade --install op {} -n ops -f {}",
            self.chart.display(),
            values.display()
        );
        // Operators of several tests run side by side here, so none can have the fixed port for TLS.
        let is_current = self.chart == repository("charts/taskaction-operator");
        let arguments = arguments
            + if is_current {
                " --set=metrics.secure=false"
            } else {
                ""
            };
        helm(cluster.tool("helm"), &arguments).await?;
        let rendered = cluster
            .get("/api/v1/namespaces/ops/configmaps/op-taskaction-operator")
            .await?;
        let settings = rendered["data"]
            .as_object()
            .and_then(|files| files.values().next()?.as_str());
        let token = cluster
            .kubectl("-n ops create token op-taskaction-operator")
            .await?;
        rig.write(
            "kubeconfig",
            &rig.proxy.kubeconfig(&json!({"token": token.trim()})),
        )?;
        let flags = [
            format!(
                "--config={}",
                rig.write("settings", &settings.context("no settings")?)?
            ),
            format!("--flyte-config={}", rig.write("flytes", &rig.config)?),
            "--lease-namespace=ops".to_owned(),
        ];
        let operator = Operator::start(&self.operator, &rig.file("kubeconfig"), &flags).await?;
        operator.shows("taskaction_leader 1").await?;
        operator.ready().await
    }

    /// The names of the metrics with their labels, and the fields that `-o json` prints.
    pub async fn outputs(&self, rig: &Rig, operator: &Operator) -> Result<BTreeSet<String>> {
        let metrics = operator.answers("/metrics", 200, "").await?;
        let mut names: BTreeSet<_> = metrics.lines().filter_map(series_without_values).collect();
        for arguments in [
            "why failed",
            "why finished",
            "why",
            "abort finished",
            "preview -f examples",
        ] {
            let mut command = rig.cluster.tool(&self.plugin);
            command
                .current_dir(self.chart.join("../.."))
                .args(["-n", &rig.namespace, "-o", "json"]);
            let printed = output(command.args(arguments.split(' ')), b"").await?.stdout;
            names.extend(field_paths(
                &serde_json::from_slice(&printed).context(arguments)?,
                arguments,
            ));
        }
        Ok(names)
    }

    /// The commands, flags, variables, config keys, chart values and CRD fields that a user can write.
    pub async fn inputs(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for program in [&self.operator, &self.plugin] {
            let help = run(Command::new(program).arg("--help"), "").await?;
            let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
            let commands = listed
                .map_while(|line| line.split_whitespace().next())
                .filter(|it| *it != "help");
            names.extend(flags_in(&help, ""));
            for command in commands {
                names.extend(flags_in(
                    &run(Command::new(program).args([command, "--help"]), "").await?,
                    command,
                ));
            }
        }
        // An unknown key is answered with the list of known ones.
        for (section, settings) in [
            ("", "{x: 1}"),
            ("flyte", "flyte: {x: 1}"),
            ("targets", "targets: [{x: 1}]"),
        ] {
            let mut check = Command::new(&self.operator);
            let refusal = run(check.args(["--config=/dev/stdin", "check"]), settings)
                .await
                .err();
            let refusal = refusal.context("an unknown key was accepted")?.to_string();
            ensure!(refusal.contains("expected one of"), "{refusal}");
            names.extend(
                refusal
                    .split('`')
                    .skip(1)
                    .step_by(2)
                    .map(|key| format!("config {section} {key}")),
            );
        }
        for file in ["values.yaml", "files/taskactions.yaml"] {
            let documents = taskaction_documents::read_file(&self.chart.join(file))?;
            names.extend(field_paths(&documents[0].value(), file));
        }
        Ok(names)
    }
}

fn flags_in(help: &str, command: &str) -> Vec<String> {
    let words = help.split([' ', ',', '\n', '=', ']']);
    let flags =
        words.filter(|word| (word.starts_with('-') && word.len() > 1) || word.starts_with("TASKACTION_"));
    flags.map(|flag| format!("{command} {flag}")).collect()
}

/// `name{a="1",b="2"} 3` becomes `name{a=,b=}`.
fn series_without_values(line: &str) -> Option<String> {
    let (series, _) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
    Some(series.split('"').step_by(2).collect())
}

fn field_paths(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| field_paths(item, path)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(name, _)| *name != "managedFields");
            let nested = fields.flat_map(|(name, field)| field_paths(field, &format!("{path}.{name}")));
            nested.chain([path.to_owned()]).collect()
        }
        _ => vec![path.to_owned()],
    }
}
