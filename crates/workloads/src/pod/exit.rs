//! Explains the exit of one container.

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use taskaction_lifecycle::{Failure, Outcome, State};

use super::{
    memory::WHOLE_POD,
    wire::{Pod, has_failed, is_out_of_memory, time},
};

#[derive(Clone, Copy)]
pub struct Exit<'a> {
    pod: &'a Pod,
    container: &'a str,
    state: &'a ContainerStateTerminated,
}

impl<'a> Exit<'a> {
    /// The primary container's exit, or that of an init container which kept it from starting.
    ///
    /// When the kubelet kills a Pod, it first reports the exits alone. The reason comes a moment later, with
    /// the final phase. So an exit counts only once the phase is final, or if the kubelet is plainly not
    /// killing the Pod, because another container goes on.
    pub fn deciding(pod: &'a Pod) -> Option<Self> {
        let failed_init = pod
            .status
            .init_container_statuses
            .iter()
            .filter(|status| !pod.is_sidecar(&status.name) && status.exit().is_some_and(has_failed));
        let (status, state) = pod
            .primary()
            .into_iter()
            .chain(failed_init)
            .find_map(|status| Some((status, pod.final_exit(status)?)))?;
        let another_runs = pod.statuses().any(|other| other.state.running.is_some());
        let another_waits = pod.primary().is_some_and(|primary| primary.name == status.name)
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

    pub fn to_state(self) -> State {
        State::Ended {
            started_at: time(self.state.started_at.as_ref()),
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

    /// The termination message of a container that has succeeded.
    pub fn result(self) -> Option<String> {
        let message = self
            .state
            .message
            .as_deref()
            .filter(|_| !has_failed(self.state))?
            .trim_end();
        (!message.is_empty()).then(|| message.to_owned())
    }

    pub fn is_out_of_memory(self) -> bool {
        is_out_of_memory(self.state)
    }

    pub fn container(self) -> &'a str {
        self.container
    }

    fn outcome(self) -> Outcome {
        let (code, what) = match (self.state.reason.as_deref(), self.state.exit_code) {
            (Some("OOMKilled"), _) => ("OOMKilled", self.explain_oom_kill()),
            (_, 0) => return Outcome::Succeeded,
            (Some("StartError" | "ContainerCannotRun"), _) => ("StartError", "could not start".to_owned()),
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
        _ if words.is_empty() => String::new(),
        Some((_, last_line)) => format!(": {}\nIts output ended with:\n{words}", last_line.trim()),
        None => format!(": {words}"),
    }
}
