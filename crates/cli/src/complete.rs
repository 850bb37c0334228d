//! Answers `kubectl taskaction <TAB>`. kubectl runs `kubectl_complete-taskaction` with the words so far.

use std::time::Duration;

use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use taskaction_cluster::Collection;
use tokio::time::timeout;

use crate::{
    arguments::{Arguments, Global},
    output,
    session::Session,
};

/// Cobra's directives, which end the answer: let the shell complete file names, or not.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn complete(words: &[String]) {
    let (current, before) = words
        .split_last()
        .map_or(("", words), |(last, before)| (last.as_str(), before));
    let mut root = Arguments::command();
    root.build();
    let command = before
        .iter()
        .find_map(|word| root.find_subcommand(word))
        .unwrap_or(&root);
    let is_named = |flag: &Arg, word: &str| {
        flag.get_long().is_some_and(|long| word == format!("--{long}"))
            || flag.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    let open_flag = before.last().and_then(|word| {
        command
            .get_arguments()
            .find(|flag| flag.get_action().takes_values() && is_named(flag, word))
    });
    let candidates = match open_flag.map(|flag| (flag, flag.get_id().as_str())) {
        Some((_, "files" | "config" | "flyte_config" | "kubeconfig")) => return output::line(FILES),
        Some((_, "namespace")) => names(before, true).await,
        Some((flag, _)) => flag
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect(),
        None if current.starts_with('-') => command
            .get_arguments()
            .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
            .collect(),
        None if command.has_subcommands() => command
            .get_subcommands()
            .filter(|it| !it.is_hide_set())
            .map(described)
            .collect(),
        None if command.get_name() != "run"
            && command
                .get_positionals()
                .any(|it| it.get_id().as_str().starts_with("name")) =>
        {
            names(before, false).await
        }
        None => Vec::new(),
    };
    candidates
        .iter()
        .filter(|it| it.starts_with(current) && !before.contains(it))
        .for_each(|it| output::line(it));
    output::line(NO_FILES);
}

fn described(command: &Command) -> String {
    format!(
        "{}\t{}",
        command.get_name(),
        command.get_about().unwrap_or_default()
    )
}

/// Of actions or of namespaces. A cluster that does not answer in time has none.
async fn names(words: &[String], of_namespaces: bool) -> Vec<String> {
    let typed = std::iter::once("kubectl-taskaction").chain(words.iter().map(String::as_str));
    let matches = Arguments::command()
        .ignore_errors(true)
        .try_get_matches_from(typed)
        .ok();
    let Some(global) = matches.and_then(|matches| Global::from_arg_matches(&matches).ok()) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    let list = async {
        let session = Session::new(global);
        let namespaces = Collection::of::<Namespace>(session.client.clone());
        let (objects, scope) = if of_namespaces {
            (&namespaces, "")
        } else {
            (&session.actions, session.namespace.as_str())
        };
        objects
            .for_each(scope, &ListParams::default(), |object| {
                names.push(object.key().name.to_string());
            })
            .await
    };
    let _ = timeout(PATIENCE, list).await;
    names
}
