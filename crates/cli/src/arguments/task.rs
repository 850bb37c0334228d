//! The flags that describe a task.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use taskaction_api::Concurrency;

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "independent flags")]
pub struct Run {
    /// [default: the file's own, unless a flag changes its container; otherwise generated]
    pub name: Option<String>,
    /// A file of TaskActions, Jobs or Pods, a folder of them, or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Begin from ta/NAME, cronjob/NAME or job/NAME in the cluster
    #[arg(long, value_name = "KIND/NAME", conflicts_with = "files")]
    pub from: Option<String>,
    /// Labels for the action
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair, value_delimiter = ',')]
    pub labels: Vec<(String, String)>,
    /// Delete the action once it has ended and its log has been printed
    #[arg(long, conflicts_with = "detach")]
    pub rm: bool,
    /// Submit it suspended
    #[arg(long)]
    pub suspend: bool,
    /// Submit it and return
    #[arg(short, long)]
    pub detach: bool,
    /// Print the action, and submit nothing
    #[arg(long = "dry-run")]
    pub only_print: bool,
    /// Abort it on SIGINT or SIGTERM, as when a CI job is cancelled
    #[arg(long, conflicts_with = "detach")]
    pub abort_on_interrupt: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub array: ArrayFlags,
}

#[derive(Args)]
pub struct Overrides {
    #[command(flatten)]
    pub container: Container,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Further attempts after the task's own failure
    #[arg(long, value_name = "COUNT")]
    pub retries: Option<u16>,
    /// The pause before the first retry
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub retry_backoff: Option<String>,
    /// The limit on one attempt, from when it runs
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<String>,
    /// The limit on one attempt, until it runs
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub queue_timeout: Option<String>,
    /// The limit on the whole action
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub deadline: Option<String>,
    /// Places to try, in order
    #[arg(long, alias = "target", value_name = "NAME", value_delimiter = ',')]
    pub targets: Vec<String>,
    /// Start only while fewer than LIMIT actions of this key run
    #[arg(long, value_name = "KEY=LIMIT", value_parser = concurrency)]
    pub concurrency: Option<Concurrency>,
    /// Higher goes first among those that wait
    #[arg(long, allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Exit codes that end the action, whatever retries are left
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub fail_on_exit_codes: Vec<u8>,
    /// Exit codes after which it runs again without spending a retry
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub ignore_exit_codes: Vec<u8>,
    /// How many lost Pods are replaced, as on spot nodes
    #[arg(long, value_name = "COUNT")]
    pub max_relaunches: Option<u16>,
    /// Delete the action this long after it has ended
    #[arg(long, value_name = "DURATION", value_parser = taskaction_api::duration::parse)]
    pub ttl: Option<Duration>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "The container")]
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
    /// Put a local file or a small folder at this path; repeatable
    #[arg(long, value_name = "LOCAL:PATH", value_parser = at_path)]
    pub copy: Vec<(String, String)>,
    /// A Secret's keys as variables, or as files at a path; repeatable
    #[arg(long, value_name = "NAME[:PATH]", value_parser = perhaps_at_path)]
    pub secret: Vec<(String, Option<String>)>,
    /// Mount a PersistentVolumeClaim; repeatable
    #[arg(long, value_name = "CLAIM:PATH", value_parser = at_path)]
    pub volume: Vec<(String, String)>,
    /// The Pod's service account
    #[arg(long, value_name = "NAME")]
    pub service_account: Option<String>,
    /// Labels that its node must have
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, value_delimiter = ',')]
    pub node_selector: Vec<(String, String)>,
    /// The command, which replaces the container's own and its args
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Arrays")]
pub struct ArrayFlags {
    /// Run this many items, which differ only in TASKACTION_INDEX
    #[arg(long = "array", value_name = "COUNT", conflicts_with_all = ["matrix", "items"])]
    pub count: Option<u32>,
    /// Run an item for each combination of these values; repeatable
    #[arg(long, value_name = "NAME=A,B", value_parser = pair, conflicts_with = "items")]
    pub matrix: Vec<(String, String)>,
    /// Run an item for each row of CSV with a header, each JSON line, or each plain line (ITEM); - is standard input
    #[arg(long, value_name = "FILE")]
    pub items: Option<PathBuf>,
    /// Pods at once [default: 100]
    #[arg(long, value_name = "COUNT")]
    pub parallelism: Option<u32>,
    /// Items that each Pod runs in turn [default: 1]
    #[arg(long, value_name = "COUNT")]
    pub items_per_pod: Option<u32>,
    /// Give up after more than this many items have failed [default: no limit]
    #[arg(long, value_name = "COUNT")]
    pub max_failures: Option<u32>,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("there is no = in it")
}

fn concurrency(text: &str) -> Result<Concurrency, &'static str> {
    let (key, limit) = pair(text)?;
    Ok(Concurrency {
        key,
        limit: limit.parse().map_err(|_| "the limit is not a whole number")?,
    })
}

fn at_path(text: &str) -> Result<(String, String), &'static str> {
    match text.rsplit_once(':') {
        Some((source, path)) if !source.is_empty() && path.starts_with('/') => {
            Ok((source.to_owned(), path.to_owned()))
        }
        _ => Err("it must end in a colon and an absolute path, as in data:/data"),
    }
}

fn perhaps_at_path(text: &str) -> Result<(String, Option<String>), &'static str> {
    if text.contains(':') {
        at_path(text).map(|(name, path)| (name, Some(path)))
    } else {
        Ok((text.to_owned(), None))
    }
}

/// In a form that the resource takes, which has no days.
fn duration(text: &str) -> Result<String, taskaction_api::duration::InvalidDuration> {
    let length = taskaction_api::duration::parse(text)?;
    Ok(if text.contains('d') {
        taskaction_api::duration::format(length)
    } else {
        text.to_owned()
    })
}
