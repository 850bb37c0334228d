use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// See TaskActions, steer them, and know beforehand what a cluster will say.
#[derive(Parser)]
#[command(
    name = "kubectl-taskaction",
    bin_name = "kubectl taskaction",
    version,
    after_help = "Exit codes: 0 success, 1 failed or denied, 2 bad input, 3 the cluster is absent or refused"
)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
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
    /// Print data instead of text
    #[arg(short, long, global = true)]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the workloads that the operator would create, and ask the cluster about them if there is one
    Preview(Preview),
    /// Submit a task, follow it, and exit with its outcome
    Run(Box<Run>),
    /// Say what an action is doing or what ended it; without a name, group all that wait or failed
    Why {
        name: Option<String>,
        /// Look in every namespace
        #[arg(short = 'A', long, conflicts_with = "name")]
        all_namespaces: bool,
    },
    /// Print the log of an action's primary container
    Logs {
        name: String,
        /// Keep printing, across attempts, until the action ends
        #[arg(short, long)]
        follow: bool,
        /// The attempt, from 1 [default: the latest]
        #[arg(long)]
        attempt: Option<i32>,
    },
    /// Run a finished action again as a new one
    Retry {
        #[arg(required_unless_present = "selector")]
        name: Option<String>,
        /// Retry every finished action with these labels
        #[arg(short = 'l', long, conflicts_with = "name")]
        selector: Option<String>,
    },
    /// Stop an action and keep its record; a Flyte action is deleted
    Abort { name: String },
    /// Answer a condition action
    Signal {
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Preview {
    /// A file, a folder of them, or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The operator's settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Flyte's config files
    #[arg(long, value_name = "GLOB")]
    pub flyte_config: Vec<String>,
    /// Do not look for a cluster
    #[arg(long, conflicts_with = "require_cluster")]
    pub offline: bool,
    /// Fail if there is no cluster to ask
    #[arg(long)]
    pub require_cluster: bool,
}

#[derive(Args)]
pub struct Run {
    #[arg(required_unless_present = "files", requires = "image")]
    pub name: Option<String>,
    /// A file, a folder of them, or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE", conflicts_with_all = ["name", "Container"])]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub container: Container,
    /// Further attempts after the task's own failure
    #[arg(long, value_name = "COUNT")]
    pub retries: Option<u16>,
    /// The pause before the first retry
    #[arg(long, value_name = "DURATION")]
    pub retry_backoff: Option<String>,
    /// The limit on one attempt, from when it runs
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// The limit on one attempt, until it runs
    #[arg(long, value_name = "DURATION")]
    pub queue_timeout: Option<String>,
    /// The limit on the whole action
    #[arg(long, value_name = "DURATION")]
    pub deadline: Option<String>,
    /// Places to try, in order
    #[arg(long, alias = "target", value_name = "NAME", value_delimiter = ',')]
    pub targets: Vec<String>,
    /// Submit it and return
    #[arg(short, long)]
    pub detach: bool,
}

#[derive(Args)]
pub struct Container {
    /// The container's image
    #[arg(long)]
    pub image: Option<String>,
    /// CPU to request
    #[arg(long, value_name = "QUANTITY")]
    pub cpu: Option<String>,
    /// Memory to request, and its limit
    #[arg(long, value_name = "QUANTITY")]
    pub memory: Option<String>,
    /// A limit on any resource, such as nvidia.com/gpu=1; repeatable
    #[arg(long, value_name = "NAME=QUANTITY", value_parser = pair)]
    pub limit: Vec<(String, String)>,
    /// An environment variable; repeatable
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    #[arg(last = true)]
    pub command: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("there is no = in it")
}
