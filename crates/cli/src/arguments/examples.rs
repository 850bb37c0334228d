//! The examples in each command's help.

pub const PREVIEW: &str = "Examples:
  kubectl taskaction preview -f train.yaml
  kubectl taskaction preview -f manifests/ --offline";
pub const RUN: &str = "Examples:
  kubectl taskaction run --image busybox:1.35 -- echo hello
  kubectl taskaction run train --image trainer:3 --retries 2 --fail-on-exit-codes 2 --abort-on-interrupt
  kubectl taskaction run sweep --image trainer:3 --matrix LR=0.1,0.01 --matrix SEED=1,2,3 -- train --lr '$(LR)'
  kubectl taskaction run --image tools:1 --items files.txt --items-per-pod 500 --detach -- convert '$(ITEM)'
  kubectl taskaction run --image python:3.13 --copy train.py:/app/ --secret wandb --rm -- python /app/train.py
  kubectl taskaction run -f train.yaml -e LR=0.1 --timeout 2d
  kubectl taskaction run --from cronjob/nightly -e DAY=2030-01-31";
pub const EXEC: &str = "Examples:
  kubectl taskaction exec train -- nvidia-smi
  kubectl taskaction exec sweep --index 4 -it -- sh";
pub const DEBUG: &str = "Examples:
  kubectl taskaction debug train
  kubectl taskaction debug sweep --index 4 -- bash";
pub const WAIT: &str = "Examples:
  kubectl taskaction wait train evaluate
  kubectl taskaction wait -l sweep=lr --count 12 --timeout 2h";
pub const WHY: &str = "Examples:
  kubectl taskaction why train
  kubectl taskaction why -l sweep=lr
  kubectl taskaction why -A";
pub const LOGS: &str = "Examples:
  kubectl taskaction logs train -f
  kubectl taskaction logs train -c sidecar --attempt 1
  kubectl taskaction logs sweep --index 4
  kubectl taskaction logs -l sweep=lr --tail 1";
pub const RESULTS: &str = "Examples:
  kubectl taskaction results sweep --sort-by loss
  kubectl taskaction results -l team=ml -o csv";
pub const HISTORY: &str = "Examples:
  kubectl taskaction history --failed --since 24h
  kubectl taskaction history --since 30d --by creator";
pub const RETRY: &str = "Examples:
  kubectl taskaction retry train
  kubectl taskaction retry sweep --image trainer:4 -e BATCH=16
  kubectl taskaction retry -l sweep=lr --dry-run";
pub const RELEASE: &str = "Examples:
  kubectl taskaction release -A --dry-run
  kubectl taskaction release -A";
pub const ABORT: &str = "Examples:
  kubectl taskaction abort train evaluate
  kubectl taskaction abort -l sweep=lr";
pub const SUSPEND: &str = "Examples:
  kubectl taskaction suspend -l sweep=lr
  kubectl taskaction resume -l sweep=lr";
pub const SIGNAL: &str = "Examples:
  kubectl taskaction signal approval true";
pub const CONVERT: &str = "Examples:
  kubectl taskaction convert -f job.yaml";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::arguments::Arguments;

    #[test]
    fn every_example_is_a_valid_command_line() {
        let root = Arguments::command();
        let help: Vec<_> = root
            .get_subcommands()
            .filter_map(|command| Some(command.get_after_help()?.to_string()))
            .collect();
        let examples: Vec<_> = help.iter().flat_map(|text| text.lines().skip(1)).collect();
        assert!(examples.len() > 20);
        for example in examples {
            assert!(
                Arguments::try_parse_from(example.split_whitespace().skip(1)).is_ok(),
                "{example}"
            );
        }
    }
}
