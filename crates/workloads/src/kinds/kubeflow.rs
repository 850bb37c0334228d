//! The jobs of Kubeflow's training operator.

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN},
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
    // The operator goes by a Pod's phase alone, so it never counts one that exited 0 as failed.
    failed_pods: |_| Some(0),
    suspend: "/spec/runPolicy/suspend",
    refusal_events: |_, _| EventSource::own("FailedCreatePod"),
    ..UNKNOWN
};
