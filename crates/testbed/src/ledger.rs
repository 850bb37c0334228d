//! A file on this machine in which real tasks note what they do. The order of its lines is the judge, and no clock.
//!
//! A line is `WHAT ACTION POD NODE`, where `WHAT` is `alive` or `finished`. `dead - - NODE` declares a node dead.

use std::collections::{BTreeMap, BTreeSet};

/// A task that lives for this many half seconds. Like many, it exits 0 when it is told to stop.
pub fn command(beats: u32) -> String {
    format!(
        "note() {{ echo $1 $TASKACTION_NAME $HOSTNAME $NODE >> /host/ledger; }}; trap 'exit 0' TERM; \
         for beat in $(seq {beats}); do note alive; sleep 0.5 & wait; done; trap '' TERM; note finished"
    )
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings<'a> {
    pub runs: usize,
    /// Pods that were alive after a later Pod of their action had started.
    pub overlaps: Vec<&'a str>,
    /// The same, on a node that had been declared dead.
    pub overlaps_on_dead_nodes: usize,
    /// Completed actions of which no run finished.
    pub false_successes: Vec<&'a str>,
    /// Pods that finished, whose success Kubernetes reported, and whose action ran again.
    pub repeated: Vec<&'a str>,
    /// The same where Kubernetes reported nothing, or a kill.
    pub repeated_unreported: usize,
}

#[derive(Default)]
struct Run<'a> {
    pod: &'a str,
    node: &'a str,
    has_finished: bool,
    is_on_a_dead_node: bool,
    overlaps: bool,
}

/// `completed` names actions, and `reported` the Pods that Kubernetes showed to have succeeded by themselves.
pub fn judge<'a>(ledger: &'a str, completed: &'a [String], reported: &BTreeSet<String>) -> Findings<'a> {
    let mut actions = BTreeMap::<_, Vec<Run<'_>>>::new();
    for line in ledger.lines() {
        let [what, action, pod, node] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        if what == "dead" {
            actions
                .values_mut()
                .flatten()
                .for_each(|run| run.is_on_a_dead_node |= run.node == node);
            continue;
        }
        let runs = actions.entry(action).or_default();
        if runs.iter().all(|run| run.pod != pod) {
            runs.push(Run {
                pod,
                node,
                ..Run::default()
            });
        }
        let is_latest = runs.last().is_some_and(|run| run.pod == pod);
        for run in runs.iter_mut().filter(|run| run.pod == pod) {
            run.has_finished |= what == "finished";
            run.overlaps |= !is_latest;
        }
    }
    let has_finished = |action: &str| {
        actions
            .get(action)
            .is_some_and(|runs| runs.iter().any(|run| run.has_finished))
    };
    let earlier = || actions.values().flat_map(|runs| runs.iter().rev().skip(1));
    let (excused, overlaps): (Vec<_>, Vec<_>) = earlier()
        .filter(|run| run.overlaps)
        .partition(|run| run.is_on_a_dead_node);
    let (repeated, unreported): (Vec<_>, Vec<_>) = earlier()
        .filter(|run| run.has_finished)
        .partition(|run| reported.contains(run.pod));
    Findings {
        runs: actions.values().map(Vec::len).sum(),
        overlaps: overlaps.iter().map(|run| run.pod).collect(),
        overlaps_on_dead_nodes: excused.len(),
        false_successes: completed
            .iter()
            .map(String::as_str)
            .filter(|action| !has_finished(action))
            .collect(),
        repeated: repeated.iter().map(|run| run.pod).collect(),
        repeated_unreported: unreported.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_each_broken_promise() {
        let ledger = "alive a a0 n1\nalive a a1 n2\nalive a a0 n1\n\
            alive b b0 n3\ndead - - n3\nalive b b1 n2\nfinished b b0 n3\n\
            finished c c0 n1\nfinished c c1 n1\n";
        let completed = ["a", "b", "c"].map(str::to_owned);
        let expected = Findings {
            runs: 6,
            overlaps: vec!["a0"],
            overlaps_on_dead_nodes: 1,
            false_successes: vec!["a"],
            repeated: vec!["c0"],
            repeated_unreported: 1,
        };
        assert_eq!(judge(ledger, &completed, &["c0".to_owned()].into()), expected);
    }
}
