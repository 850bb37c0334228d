//! The commands and their flags.

mod examples;
mod task;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};
use kube::core::Selector;

pub use self::task::{ArrayFlags, Container, Limits, Overrides, Run};
use crate::label_selector;

/// See TaskActions, steer them, and know beforehand what a cluster will say.
#[derive(Parser)]
#[command(
    name = "kubectl-taskaction",
    bin_name = "kubectl taskaction",
    version,
    after_help = "Exit codes: 0 success, 1 failed or denied, 2 bad input, 3 the cluster is absent or refused, 4 `wait` timed out"
)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Context of the kubeconfig
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Path, list of paths or content [default: $KUBECONFIG, ~/.kube/config]
    #[arg(long, global = true)]
    pub kubeconfig: Option<String>,
    /// User to impersonate
    #[arg(long = "as", value_name = "USER", global = true)]
    pub impersonate: Option<String>,
    /// The context by which you reach a target's cluster [default: that of the target's name]; repeatable
    #[arg(long, value_name = "TARGET=CONTEXT", global = true, value_parser = task::pair)]
    pub target_context: Vec<(String, String)>,
    /// The bucket of records and logs, such as s3://records [default: the installed operator's]
    #[arg(
        long,
        value_name = "URL",
        global = true,
        env = "TASKACTION_ARCHIVE",
        hide_env_values = true
    )]
    pub archive: Option<String>,
    /// Print data instead of text
    #[arg(short, long, global = true)]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    /// Only for `results`
    Csv,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the workloads that the operator would create, and ask the cluster about them if there is one
    #[command(after_help = examples::PREVIEW)]
    Preview(Preview),
    /// Submit a task, follow it, and exit with its outcome
    #[command(after_help = examples::RUN)]
    Run(Box<Run>),
    /// Wait until actions have ended, and exit with their outcome
    #[command(after_help = examples::WAIT)]
    Wait(Wait),
    /// Say what an action is doing or what ended it; without a name, group all that wait or failed
    #[command(after_help = examples::WHY, mut_group("Selection", |group| group.required(false)))]
    Why {
        #[command(flatten)]
        selection: Selection,
        /// Look in every namespace
        #[arg(short = 'A', long, conflicts_with = "names")]
        all_namespaces: bool,
    },
    /// Print the log of an action's primary container
    #[command(after_help = examples::LOGS)]
    Logs(Logs),
    /// Run a command in a running task
    #[command(after_help = examples::EXEC)]
    Exec(Exec),
    /// Open a shell in a new Pod that is made like a failed attempt's, and remove it afterwards
    #[command(after_help = examples::DEBUG)]
    Debug(Debug),
    /// Print a row for each item of an array, or for each action of a set
    #[command(after_help = examples::RESULTS)]
    Results(Results),
    /// List finished actions from the archive, newest first
    #[command(after_help = examples::HISTORY)]
    History(History),
    /// Run finished actions again as new ones; of an array, only the items that have not succeeded
    #[command(after_help = examples::RETRY)]
    Retry(Box<Retry>),
    /// Stop actions and keep their records; a Flyte action is deleted
    #[command(after_help = examples::ABORT)]
    Abort(Selection),
    /// Stop actions until they are resumed, which spends no retry
    #[command(after_help = examples::SUSPEND)]
    Suspend(Selection),
    /// Let suspended actions start again
    #[command(after_help = examples::SUSPEND)]
    Resume(Selection),
    /// Answer a condition action
    #[command(after_help = examples::SIGNAL)]
    Signal {
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Print the TaskAction that does what a Job does
    #[command(after_help = examples::CONVERT)]
    Convert {
        /// A file, a folder of them, or - for standard input; repeatable
        #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Remove the operator's finalizers from every object, after it has been uninstalled
    #[command(after_help = examples::RELEASE)]
    Release(Release),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    #[command(hide = true)]
    Complete { words: Vec<String> },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Every action with these labels, such as sweep=lr
    #[arg(short = 'l', long, value_parser = NonEmptyStringValueParser::new())]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub selection: Selection,
    /// Give up after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = taskaction_api::duration::parse)]
    pub timeout: Option<Duration>,
    /// How many actions the labels must match, which shows that none has been deleted
    #[arg(long, conflicts_with = "names")]
    pub count: Option<usize>,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    pub selection: Selection,
    /// Keep printing, across attempts, until the action ends
    #[arg(short, long)]
    pub follow: bool,
    /// The attempt, from 1 [default: the latest]
    #[arg(long)]
    pub attempt: Option<i32>,
    #[command(flatten)]
    pub part: LogPart,
}

#[derive(Args, Clone, Default)]
pub struct LogPart {
    /// The container [default: the primary one]
    #[arg(short, long)]
    pub container: Option<String>,
    /// Only the last lines of each Pod
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
    /// Only this item of an array
    #[arg(long)]
    pub index: Option<u32>,
}

#[derive(Args)]
pub struct Results {
    #[command(flatten)]
    pub selection: Selection,
    /// The column to sort by, with - before it for the greatest first [default: index]
    #[arg(long, value_name = "COLUMN", allow_hyphen_values = true)]
    pub sort_by: Option<String>,
}

#[derive(Args)]
pub struct History {
    /// Only those that have failed
    #[arg(long)]
    pub failed: bool,
    /// Only those that ended within this time, such as 24h or 7d
    #[arg(long, value_name = "DURATION", value_parser = taskaction_api::duration::parse)]
    pub since: Option<Duration>,
    /// Only those with these labels, such as team=vision
    #[arg(short = 'l', long, value_parser = label_selector::parse)]
    pub selector: Option<Selector>,
    /// Print totals for each creator, or for each value of a label
    #[arg(long, value_name = "creator|LABEL")]
    pub by: Option<String>,
    /// The most records to take [default: 50, or all with --since or --by]
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Retry {
    #[command(flatten)]
    pub selection: Selection,
    /// Only those that have failed, were not aborted, and have not been retried [default with -l]
    #[arg(long)]
    pub failed: bool,
    /// With -l: every finished action, even one that has succeeded
    #[arg(long, conflicts_with = "failed")]
    pub all: bool,
    /// Only say which would be retried; with -o, print the copies
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args)]
pub struct Preview {
    /// A file, a folder of them, or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The operator's settings [default: those of the installed one, if you may read them]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Flyte's config files
    #[arg(long, value_name = "GLOB")]
    pub flyte_config: Vec<String>,
    /// Do not look for a cluster
    #[arg(long, conflicts_with = "require_cluster")]
    pub offline: bool,
    /// Fail unless the cluster has checked every workload
    #[arg(long)]
    pub require_cluster: bool,
}

#[derive(Args)]
pub struct Exec {
    pub name: String,
    /// Pass standard input on
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    pub tty: bool,
    #[command(flatten)]
    pub place: Place,
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Debug {
    pub name: String,
    /// Another image, for one that has no shell
    #[arg(long)]
    pub image: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// [default: sh]
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Place {
    /// The container [default: the primary one]
    #[arg(short, long)]
    pub container: Option<String>,
    /// The item of an array
    #[arg(long)]
    pub index: Option<u32>,
}

#[derive(Args)]
pub struct Release {
    /// In every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// In each of these namespaces
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        conflicts_with = "all_namespaces"
    )]
    pub namespaces: Vec<String>,
    /// The resources to search besides TaskActions and Pods, such as jobs.batch [default: all]
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    pub resources: Option<Vec<String>>,
    /// Only print what would be released
    #[arg(long)]
    pub dry_run: bool,
    /// Even if the operator is or may be still installed
    #[arg(long)]
    pub force: bool,
}
