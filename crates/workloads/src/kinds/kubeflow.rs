//! The jobs of Kubeflow's training operator.

use taskaction_lifecycle::members::{Blame, Needs, Reading, SuccessBasis};

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN, condition, resumed_at},
};

pub static KIND: Kind = Kind {
    group: "kubeflow.org",
    names: &["PyTorchJob", "TFJob", "MPIJob"],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.conditions.exists(c, c.type in ['Succeeded'] && c.status == 'True')",
        "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
        "self.status.conditions.exists(c, c.type in ['Running', 'Restarting'] && c.status == 'True')",
    )),
    reading: |job| Reading {
        runs_with_its_pods: true,
        keeps_its_pods: true,
        resumed_at: resumed_at(job),
        blame: match condition(job, "Failed", "True")["message"].as_str() {
            Some(message) if message.contains("active longer than specified deadline") => Blame::Itself,
            _ => Blame::Unknown,
        },
        success: SuccessBasis::Phases,
        needs: match job["spec"]["elasticPolicy"]["minReplicas"].as_u64() {
            Some(least) => Needs::AtLeast(least.try_into().unwrap_or(usize::MAX)),
            None if job["spec"]["enableDynamicWorker"] == true => Needs::AnyPod,
            None => Needs::EveryPod,
        },
    },
    suspend: "/spec/runPolicy/suspend",
    refusal_events: |_, _| EventSource::own(&["FailedCreatePod"]),
    ..UNKNOWN
};
