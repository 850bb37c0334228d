//! The plugin for arrays. Its members are TaskActions, so it shares the controller's cache of those.

mod plans;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use taskaction_api::{Amounts, Phase};
use taskaction_cluster::Key;
use taskaction_lifecycle::{
    Action, Cause, Fault, Report, Run, State, Verdict,
    array::{ActiveChild, ArrayReport, ArrayStage, Child, NewChild, advance, child_name},
};
use taskaction_plugin::{Plugin, Task, Work, classify_refusal};
use taskaction_translate::Array;

use self::plans::Plans;
use crate::{actions::Actions, cached::CachedAction};

/// One reconcile creates at most this many children, so that it soon looks again at an edit or a failure.
const CREATES_IN_A_ROW: usize = 64;
const CREATES_AT_ONCE: usize = 8;
const AFTER_A_REFUSAL: Duration = Duration::from_secs(5);

pub struct ArrayPlugin {
    actions: Arc<Actions>,
    plans: Plans,
}

#[async_trait]
impl Plugin for ArrayPlugin {
    fn name(&self) -> &'static str {
        "array"
    }

    /// It is chosen by `spec.array`, whatever the work is.
    fn accepts(&self, _: &Work) -> bool {
        false
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        self.advance(&task.action, run).await
    }

    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        self.advance(&task.action, run).await.map(Some)
    }
}

impl ArrayPlugin {
    pub fn new(actions: Arc<Actions>) -> Self {
        Self {
            actions,
            plans: Plans::default(),
        }
    }

    /// While any child is under way, no fault of the array's own counts against it.
    async fn advance(&self, array: &Action, run: &Run) -> Result<Report, Fault> {
        let plan = self.plans.of(array, &self.actions).await;
        let active = self.active_children(array);
        let report = |found, recheck_after| Report {
            recheck_after,
            ..Report::new(State::Array(Box::new(found)))
        };
        let plan = match plan {
            Ok(plan) => plan,
            Err(fault) => {
                let stage = if active.is_empty() {
                    ArrayStage::Refused(fault.before_a_launch())
                } else {
                    ArrayStage::UnderWay
                };
                let items = run.items.as_deref().cloned().unwrap_or_default();
                return Ok(report(
                    ArrayReport {
                        items,
                        new_usage: Amounts::default(),
                        stage,
                    },
                    Some(AFTER_A_REFUSAL),
                ));
            }
        };
        let child_at = |start| self.child_at(array, start);
        let (mut found, mut new_children) = advance(
            &plan.parts,
            plan.steering,
            run.items.as_deref(),
            &active,
            child_at,
        );
        if array.suspend || array.abort {
            new_children.clear();
        }
        let mut recheck_after = (new_children.len() > CREATES_IN_A_ROW).then_some(Duration::ZERO);
        new_children.truncate(CREATES_IN_A_ROW);
        if let Err(refusal) = self.create_all(array, &plan, new_children).await {
            recheck_after = Some(refusal.retry_after.unwrap_or(AFTER_A_REFUSAL));
            if refusal.verdict == Verdict::Denied || self.active_children(array).is_empty() {
                found.stage = ArrayStage::Refused(refusal);
            }
        }
        Ok(report(found, recheck_after))
    }

    fn active_children(&self, array: &Action) -> Vec<ActiveChild> {
        let children = self.actions.active_children(&array.key(), &array.uid);
        let cause = |child: &CachedAction| Some(child.summary.as_ref()?.waiting?.0);
        let first_waiter = children.iter().position(|(_, child)| cause(child).is_some());
        let describe = |(position, (_, child)): (usize, &(Key, Arc<CachedAction>))| ActiveChild {
            first_index: child.first_index().unwrap_or(0),
            is_running: child
                .summary
                .as_ref()
                .is_some_and(|it| it.phase == Some(Phase::Running)),
            // The array shows only one wait, so only one status is decoded.
            waiting: (cause(child).filter(|_| Some(position) == first_waiter))
                .and_then(|cause| Some((cause, child.decode_status()?.message().to_owned()))),
        };
        children.iter().enumerate().map(describe).collect()
    }

    fn child_at(&self, array: &Action, start: u32) -> Option<Child> {
        let key = Key::new(&array.namespace, child_name(&array.name, &array.uid, start));
        let child = self
            .actions
            .cache
            .get(&key)
            .filter(|found| found.value.is_child_of(&array.uid))?
            .value;
        if !child.has_ended() {
            return Some(Child::Active);
        }
        Some(Child::Ended {
            indexes: child.decode_spec().fields.array_part?.indexes,
            status: Box::new(child.decode_status()?),
            is_deleted: child.is_deleted(),
        })
    }

    async fn create_all(&self, array: &Action, plan: &Array, children: Vec<NewChild>) -> Result<(), Fault> {
        let create = |child: NewChild| async move { self.create(array, plan, &child).await };
        stream::iter(children)
            .map(Ok)
            .try_for_each_concurrent(CREATES_AT_ONCE, create)
            .await
    }

    async fn create(&self, array: &Action, plan: &Array, child: &NewChild) -> Result<(), Fault> {
        let key = Key::new(&array.namespace, child_name(&array.name, &array.uid, child.start));
        match self
            .actions
            .api
            .create(&array.namespace, &plan.child(array, child))
            .await
        {
            Ok(created) => {
                // The watch will not report a version that the cache has already.
                self.actions.cache.learn(&created);
                self.actions.queue.add(&key);
                Ok(())
            }
            Err(kube::Error::Api(refusal)) if refusal.reason == "AlreadyExists" => {
                match self
                    .actions
                    .load(&key)
                    .await?
                    .filter(|found| found.is_child_of(&array.uid))
                {
                    Some(_) => {
                        // It may have ended already, which no watch would now report.
                        self.actions.queue.add(&array.key());
                        Ok(())
                    }
                    None => Err(Fault::system(
                        Cause::NameTaken,
                        format!("another action is named {}", key.name),
                    )),
                }
            }
            Err(error) => Err(classify_refusal(&error, &[])),
        }
    }
}
