//! Explains the exit of one container.

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use taskaction_api::text::TASKS_WORDS;
use taskaction_items::Progress;
use taskaction_lifecycle::{Cause, Failure, Outcome, State};

use super::{
    memory::WHOLE_POD,
    wire::{ContainerStatus, Pod, has_failed, is_invented, is_out_of_memory, time},
};

/// The kubelet keeps this much of one termination message, and gives each container an equal share of the Pod's limit.
const MESSAGE_LIMIT: usize = 4 << 10;
const MESSAGE_LIMIT_OF_A_POD: usize = 12 << 10;

/// The words with which a runtime says that it cannot start a container because of its image or its spec.
const LASTING_START_ERRORS: [&str; 14] = [
    "exec: ",
    "executable file",
    "exec format error",
    "argument list too long",
    "is a directory",
    "not a directory",
    "permission denied",
    "read-only file system",
    "chdir to",
    "unable to find user",
    "unable to find group",
    "environment variable",
    "memory limit too low",
    "cannot be mounted",
];

#[derive(Clone, Copy)]
pub struct Exit<'a> {
    pod: &'a Pod,
    container: &'a str,
    state: &'a ContainerStateTerminated,
}

impl<'a> Exit<'a> {
    /// The exit that gives the Pod its outcome: that of an init container which kept it from starting, or that
    /// of one of the containers which it awaits.
    ///
    /// When the kubelet kills a Pod, it first reports the exits alone. The reason comes a moment later, with
    /// the final phase. So an exit counts only once the phase is final, or if the kubelet is plainly not
    /// killing the Pod, because another container goes on.
    pub fn deciding(pod: &'a Pod) -> Option<Self> {
        let mut failed_init = pod
            .status
            .init_container_statuses
            .iter()
            .filter(|status| !pod.is_sidecar(&status.name) && status.exit().is_some_and(has_failed));
        let failed_init = failed_init.find_map(|status| Some((status, pod.final_exit(status)?)));
        let of_the_task = among_awaited(pod);
        let (status, state) = of_the_task.or(failed_init)?;
        let another_runs = pod.statuses().any(|other| other.state.running.is_some());
        let another_waits = of_the_task.is_some()
            && pod
                .status
                .container_statuses
                .iter()
                .any(|other| other.state.waiting.is_some());
        // After an init container's OOM kill with exit code 0, the phase stays Pending for good.
        (pod.is_over() || another_runs || another_waits || is_out_of_memory(state)).then_some(Self {
            pod,
            container: &status.name,
            state,
        })
    }

    /// The latest failure of a container that the kubelet restarts.
    pub fn last_crash(pod: &'a Pod) -> Option<Self> {
        let mut restarted = pod
            .statuses()
            .filter(|status| pod.may_restart() && !pod.is_sidecar(&status.name));
        restarted.find_map(|status| {
            // A container that is stopped because its Pod is being deleted has not crashed.
            let current = status
                .exit()
                .filter(|_| pod.metadata.deletion_timestamp.is_none());
            let state = current.or(status.last_state.terminated.as_ref())?;
            has_failed(state).then_some(Self {
                pod,
                container: &status.name,
                state,
            })
        })
    }

    pub fn finished_at(self) -> Option<taskaction_api::Timestamp> {
        time(self.state.finished_at.as_ref())
    }

    pub fn started_at(self) -> Option<taskaction_api::Timestamp> {
        time(self.state.started_at.as_ref())
    }

    /// Why a container other than the primary one has failed, if one has.
    pub fn of_a_failed_helper(pod: &'a Pod) -> Option<String> {
        let primary = &pod.primary()?.name;
        let mut others = pod
            .status
            .container_statuses
            .iter()
            .filter(|status| status.name != *primary);
        others.find_map(|status| {
            match (Self {
                pod,
                container: &status.name,
                state: pod.final_exit(status)?,
            })
            .outcome()
            {
                Outcome::Failed(failure) => Some(failure.message),
                Outcome::Succeeded => None,
            }
        })
    }

    pub fn to_state(self) -> State {
        let why = self.state.message.as_deref().unwrap_or_default().trim();
        let fault_of_the_node = if is_invented(self.state) {
            Some("was lost with its node's containers, as in a reboot".to_owned())
        } else {
            let is_lasting = LASTING_START_ERRORS.iter().any(|words| why.contains(words));
            (could_not_start(self.state) && !is_lasting)
                .then(|| format!("could not be started by its node: {why}"))
        };
        if let Some(what) = fault_of_the_node {
            let message = format!(
                "in Pod {}, {} {what}",
                self.pod.metadata.name,
                describe(self.pod, self.container)
            );
            return State::Lost {
                at: self.finished_at(),
                cause: Cause::NodeFailure,
                message,
            };
        }
        State::Ended {
            started_at: self.started_at(),
            at: self.finished_at().unwrap_or(self.pod.created_at()),
            exit_code: Some(self.state.exit_code),
            outcome: self.outcome(),
        }
    }

    /// After an OOM kill: whose memory to raise, and how much that had.
    pub fn exhausted_memory(self) -> Option<(String, String)> {
        let resources = &self
            .pod
            .container(self.container)
            .filter(|_| is_out_of_memory(self.state))?
            .resources;
        let (owner, size) = match (
            resources.limits.get("memory"),
            self.pod.spec.resources.limits.get("memory"),
        ) {
            (Some(limit), _) => (self.container, limit),
            (None, Some(limit)) => (WHOLE_POD, limit),
            (None, None) => (self.container, resources.requests.get("memory")?),
        };
        Some((owner.to_owned(), size.clone()))
    }

    /// The primary container's termination message, if it has succeeded.
    pub fn result(self) -> Option<String> {
        let message = self
            .pod
            .primary()?
            .exit()
            .filter(|exit| !has_failed(exit))?
            .message
            .as_deref()?;
        let spec = &self.pod.spec;
        let containers = spec.containers.len() + spec.init_containers.len() + spec.ephemeral_containers.len();
        let limit = MESSAGE_LIMIT.min(MESSAGE_LIMIT_OF_A_POD / containers.max(1));
        // The kubelet cuts without a word. The mark goes first, so that no parser takes the rest for the whole.
        let mark = if message.len() >= limit {
            format!("[cut to {limit} bytes] ")
        } else {
            String::new()
        };
        Some(mark + message.trim_end()).filter(|result| !result.is_empty())
    }

    pub fn is_out_of_memory(self) -> bool {
        is_out_of_memory(self.state)
    }

    fn outcome(self) -> Outcome {
        let (code, what) = match (self.state.reason.as_deref(), self.state.exit_code) {
            (Some("OOMKilled"), _) => ("OOMKilled", self.explain_oom_kill()),
            (_, 0) => return Outcome::Succeeded,
            _ if could_not_start(self.state) => {
                // The task has not run, so these are the runtime's words.
                let why = self.state.message.as_deref().unwrap_or_default().trim();
                let message = format!("{} could not start: {why}", describe(self.pod, self.container));
                return Outcome::Failed(Failure::task("StartError", message));
            }
            (_, code) => ("NonZeroExit", format!("exited with code {code}")),
        };
        let message = format!(
            "{} {what}{}",
            describe(self.pod, self.container),
            last_words(self.state)
        );
        Outcome::Failed(Failure::task(code, message))
    }

    fn explain_oom_kill(self) -> String {
        let own = self
            .pod
            .container(self.container)
            .and_then(|spec| spec.resources.limits.get("memory"));
        match (own, self.pod.spec.resources.limits.get("memory")) {
            (Some(own), None) => format!("was killed for exceeding its memory limit of {own}"),
            (Some(own), Some(pod)) => {
                format!("was killed for exceeding its memory limit of {own}, or the Pod's of {pod}")
            }
            (None, Some(pod)) => format!("was killed for exceeding the Pod's memory limit of {pod}"),
            (None, None) => "was killed when its node ran out of memory; it has no memory limit".to_owned(),
        }
    }
}

/// Once all that the Pod awaits have exited, as in a Job: the first to fail, or else the last to succeed. A container
/// that could not start decides at once, since the others may be waiting for it.
fn among_awaited(pod: &Pod) -> Option<(&ContainerStatus, &ContainerStateTerminated)> {
    let exits: Vec<_> = pod
        .awaited()
        .map(|status| Some((status, pod.final_exit(status)?)))
        .collect();
    let unstarted = exits
        .iter()
        .flatten()
        .find(|(_, exit)| could_not_start(exit))
        .copied();
    unstarted.or_else(|| {
        let mut exits: Vec<_> = exits.into_iter().collect::<Option<_>>()?;
        exits.sort_by_key(|(_, exit)| time(exit.finished_at.as_ref()));
        exits
            .iter()
            .find(|(_, exit)| has_failed(exit))
            .or(exits.last())
            .copied()
    })
}

fn could_not_start(exit: &ContainerStateTerminated) -> bool {
    matches!(exit.reason.as_deref(), Some("StartError" | "ContainerCannotRun"))
}

/// Such as `init container fetch`.
pub fn describe(pod: &Pod, container: &str) -> String {
    let is_init = pod.spec.init_containers.iter().any(|it| it.name == container);
    let role = match (is_init, pod.is_sidecar(container)) {
        (_, true) => "sidecar container",
        (true, false) => "init container",
        (false, false) => "container",
    };
    format!("{role} {container}")
}

/// The termination message, to follow a sentence. Its last line goes first, since that is where a
/// traceback names the error, and many tools show only the first line of a message.
pub fn last_words(exit: &ContainerStateTerminated) -> String {
    let words = exit.message.as_deref().unwrap_or_default().trim();
    match words.rsplit_once('\n') {
        _ if words.is_empty() || Progress::from_message(words).is_some() => String::new(),
        Some((_, last_line)) => format!(
            "{TASKS_WORDS}{}\nIts output ended with:\n{words}",
            last_line.trim()
        ),
        None => format!("{TASKS_WORDS}{words}"),
    }
}
