//! Work outside Kubernetes, whose create is not safe to repeat.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use taskaction_plugin::{Cause, ExternalJobs, Fault, Plugin, Report, Run, State, Task, Work};
use taskaction_testbed::{
    proxy,
    spec::manifest,
    wait::{now, until},
};
use tokio::time::sleep;

use super::rig::Rig;

#[derive(Default)]
struct Service {
    /// The calls that change something.
    calls: Mutex<Vec<String>>,
    /// How many cancels it will refuse.
    refusals: Mutex<usize>,
    time_to_create: Duration,
}

fn running() -> Report {
    Report::new(State::Running { since: now() })
}

#[async_trait]
impl Plugin for Service {
    fn name(&self) -> &'static str {
        "service"
    }

    fn accepts(&self, _: &Work) -> bool {
        true
    }

    fn external_jobs(&self, _: &Task) -> Option<&dyn ExternalJobs> {
        Some(self)
    }

    async fn launch(&self, _: &Task, _: &Run) -> Result<Report, Fault> {
        self.calls.lock().push("create".to_owned());
        sleep(self.time_to_create).await;
        Ok(Report {
            handle: Some("job-7".to_owned()),
            ..running()
        })
    }

    async fn observe(&self, _: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        Ok(run.handle.as_ref().map(|_| running()))
    }
}

#[async_trait]
impl ExternalJobs for Service {
    async fn cancel(&self, _: &Task, handle: &str) -> Result<(), Fault> {
        self.calls.lock().push(format!("cancel {handle}"));
        let mut refusals = self.refusals.lock();
        let Some(left) = refusals.checked_sub(1) else {
            return Ok(());
        };
        *refusals = left;
        Err(Fault::system(Cause::Connector, "unavailable"))
    }
}

/// A rig in which the first write of the handle gets `fault`.
fn rig(fault: proxy::Fault) -> (Rig, Arc<Service>) {
    let service = Arc::new(Service::default());
    let mut fault = Some(fault);
    let rig = Rig {
        plugin: Some(service.clone()),
        ..Rig::default()
    }
    .with_action(&json!({"sleep": "1h"}));
    rig.api.fail_while(move |_, body| {
        fault
            .take_if(|_| body.to_string().contains("job-7"))
            .unwrap_or(proxy::Fault::None)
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
            &json!({"metadata": {"deletionTimestamp": now().to_string()}}),
        );
        until("the action is gone", || rig.api.list("taskactions").is_empty())
            .await
            .unwrap();
        assert_eq!(*service.calls.lock(), ["create", "cancel job-7"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_between_the_create_and_its_write_is_reported_and_creates_nothing_more() {
    let (mut rig, service) = rig(proxy::Fault::Hang);
    until("it has been created", || !service.calls.lock().is_empty())
        .await
        .unwrap();
    rig.restart();
    assert_eq!(
        rig.reaches("PermanentFailure").await.error_state.unwrap().code,
        "WorkloadUnconfirmed"
    );
    assert_eq!(*service.calls.lock(), ["create"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_fails_is_repeated_with_the_whole_spec_however_large_that_is() {
    let service = Arc::new(Service {
        refusals: Mutex::new(1),
        ..Service::default()
    });
    let manifest = json!({"apiVersion": "example.com/v1", "kind": "Query", "sql": "x".repeat(20_000)});
    let rig = Rig {
        plugin: Some(service.clone()),
        ..Rig::default()
    };
    let rig = rig.with_action(&json!({"resource": {"manifest": manifest}}));
    rig.reaches("Executing").await;
    rig.edit(&json!({"abort": true}));
    rig.until(|status| status.is_final() && status.attempt_history[0].handle.is_none())
        .await;
    assert_eq!(*service.calls.lock(), ["create", "cancel job-7", "cancel job-7"]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_and_a_clean_stop_lose_none_of_many_slow_creates() {
    let service = Arc::new(Service {
        time_to_create: Duration::from_secs(3),
        ..Service::default()
    });
    let mut rig = Rig {
        plugin: Some(service.clone()),
        ..Rig::default()
    };
    for name in (0..40).map(|number| format!("job-{number}")) {
        rig.api
            .apply("taskactions", &name, &manifest(&name, &json!({"sleep": "1h"})));
    }
    rig.restart();
    until("some are being created", || !service.calls.lock().is_empty())
        .await
        .unwrap();
    rig.replica.as_ref().unwrap().reload().await;
    rig.stop().await;
    let actions = rig.api.list("taskactions");
    let statuses = || actions.iter().map(|action| &action["status"]);
    assert_eq!(
        statuses().filter(|status| !status["creating"].is_null()).count(),
        0
    );
    let stored = statuses().filter(|status| status["attemptHistory"][0]["handle"].is_string());
    assert_eq!(stored.count(), service.calls.lock().len());
}
