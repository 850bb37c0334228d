//! Work outside Kubernetes, whose create is not safe to repeat.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_lifecycle::{Fault, Observed, Report, Run, State};
use taskaction_plugins::{Plugin, RunContext, Task, Work};
use taskaction_testbed::{proxy, wait::until};

use super::rig::Rig;

/// Records the calls that change something.
#[derive(Default)]
struct Service(Mutex<Vec<String>>);

fn running() -> Report {
    Report::new(State::Running { since: Timestamp::now() })
}

#[async_trait]
impl Plugin for Service {
    fn name(&self) -> &'static str {
        "service"
    }

    fn accepts(&self, _: &Work) -> bool {
        true
    }

    fn stores_handle(&self, _: &Task) -> bool {
        true
    }

    async fn launch(&self, _: &Task, _: &Run) -> Result<Report, Fault> {
        self.0.lock().push("create".to_owned());
        Ok(running())
    }

    async fn start(&self, context: RunContext<'_>) -> Result<Observed, Fault> {
        let mut observed = Observed::from(self.launch(context.task, context.run).await?);
        observed.handle = Some("job-7".to_owned());
        Ok(observed)
    }

    async fn handle(&self, _: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        Ok((run.stage != taskaction_lifecycle::Stage::Unlaunched).then(running))
    }

    async fn cancel(&self, _: &Task, handle: &str) -> Result<(), Fault> {
        self.0.lock().push(format!("cancel {handle}"));
        Ok(())
    }
}

/// A rig in which the first write of the handle gets `fault`.
fn rig(fault: proxy::Fault) -> (Rig, Arc<Service>) {
    let (service, mut fault) = (Arc::new(Service::default()), Some(fault));
    let rig = Rig { plugin: Some(service.clone()), ..Rig::default() }.with_action(&json!({"sleep": "1h"}));
    rig.api.fail_while(move |_, body| {
        fault.take_if(|_| body.to_string().contains("job-7")).unwrap_or(proxy::Fault::None)
    });
    (rig, service)
}

#[tokio::test(start_paused = true)]
async fn a_handle_survives_a_failed_write_and_is_cancelled_when_its_action_is_deleted() {
    for fault in [proxy::Fault::None, proxy::Fault::Drop, proxy::Fault::LoseReply] {
        let (mut rig, service) = rig(fault);
        rig.reaches("Executing").await;
        rig.restart();
        rig.api.apply(
            "taskactions",
            "a",
            &json!({"metadata": {"deletionTimestamp": Timestamp::now().to_string()}}),
        );
        until("the action is gone", || rig.api.list("taskactions").is_empty()).await.unwrap();
        assert_eq!(*service.0.lock(), ["create", "cancel job-7"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_between_the_create_and_its_write_is_reported_and_creates_nothing_more() {
    let (mut rig, service) = rig(proxy::Fault::Hang);
    until("it has been created", || !service.0.lock().is_empty()).await.unwrap();
    rig.restart();
    assert_eq!(rig.reaches("PermanentFailure").await.error_state.unwrap().code, "WorkloadUnconfirmed");
    assert_eq!(*service.0.lock(), ["create"]);
}
