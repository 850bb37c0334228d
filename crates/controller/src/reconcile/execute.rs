//! Carries out the effects of a plan.

use std::time::Duration;

use taskaction_api::{ARRAY_FINALIZER, AttemptRecord, TaskActionStatus, Timestamp, WORKLOADS_FINALIZER};
use taskaction_cluster::Key;
use taskaction_lifecycle::{
    Cause, Cleanup, Effect, Fault, Observation, Question, Run, StatusWrite, admission::Lane,
};
use taskaction_plugin::{Plugin, Task, fault};
use taskaction_sinks::Notice;
use tokio::time::Instant;

use super::{Flow, Reconcile, now};

/// An action that waits for its turn is woken when that comes. Its own timer is only a safeguard.
const TURN_RECHECK: Duration = Duration::from_mins(10);

impl Reconcile<'_> {
    pub async fn execute(&mut self, effect: Effect) -> Flow {
        let (result, after_error) = match effect {
            Effect::ReadAction => (self.read_action().await.map(|()| Flow::DecideAgain), Flow::Stop),
            Effect::AddFinalizers(names) => (self.add_finalizers(&names).await, Flow::DecideAgain),
            Effect::Ask(question, run) => return self.ask(question, &run).await,
            // After an error the rest of the plan must follow from the status that is still stored.
            Effect::WriteStatus(write) => (self.store(*write).await, Flow::DecideAgain),
            Effect::Cancel(record) => (self.cancel(&record).await, Flow::Continue),
            Effect::CleanUp(due) => (self.clean_up(&due).await, Flow::Continue),
            Effect::Postpone => {
                self.carried.is_postponed = true;
                return Flow::Continue;
            }
            Effect::DeleteAction => (self.delete_action().await, Flow::Continue),
            Effect::DeleteChildren => (self.delete_children().await, Flow::Continue),
            Effect::FollowUp {
                deletion_deadline,
                awaits_workloads,
            } => (
                self.follow_up(deletion_deadline, awaits_workloads).await,
                Flow::Continue,
            ),
        };
        result.unwrap_or_else(|fault| {
            self.note_error(fault);
            self.snapshot.progress = None;
            after_error
        })
    }

    async fn add_finalizers(&mut self, names: &[&str]) -> Result<Flow, Fault> {
        Ok(if self.edit_metadata(names, &[], Vec::new()).await? {
            Flow::DecideAgain
        } else {
            Flow::Stop
        })
    }

    /// Puts the plugin's answer into the snapshot.
    async fn ask(&mut self, question: Question, run: &Run) -> Flow {
        let answer = match (&self.task, question) {
            (None, _) => return Flow::Stop,
            (Some(Ok((task, _))), Question::Precheck)
                if task.action.stores_handle && self.reconciler.term.lock().is_stopping =>
            {
                return Flow::Stop;
            }
            (Some(Err(failure)), _) => Observation::Fatal(failure.clone()),
            (Some(Ok((task, plugin))), Question::Observe) => match plugin.observe(task, run).await {
                Ok(report) => report.map_or(Observation::Absent, Observation::Seen),
                Err(fault) => {
                    self.carried.pause_for(fault.retry_after);
                    Observation::Unreadable(fault)
                }
            },
            (Some(Ok((task, plugin))), Question::Precheck) => {
                match plugin
                    .precheck(task, run)
                    .and_then(|()| self.turn_to_announce(task, *plugin, run))
                {
                    Ok(()) => Observation::Absent,
                    Err(fault) => Observation::Refused(fault.with_nothing_created()),
                }
            }
            (Some(Ok((task, plugin))), Question::Launch)
                if self.request_turn(task, self.lane(task, *plugin, run)) =>
            {
                self.reconciler.queue.mark_launching(self.key);
                let launched = plugin.launch(task, run).await;
                launched.map_or_else(Observation::Refused, Observation::Seen)
            }
            (Some(Ok(_)), Question::Launch) => Observation::NoTurn,
        };
        self.take_workloads();
        self.snapshot.answer(answer, now());
        Flow::DecideAgain
    }

    /// A create that cannot be repeated is announced only when it can be sent at once, so that a stop can finish it.
    fn turn_to_announce(&self, task: &Task, plugin: &dyn Plugin, run: &Run) -> Result<(), Fault> {
        if !task.action.stores_handle || self.snapshot.has_announced_a_create() {
            return Ok(());
        }
        let lane = self.lane(task, plugin, run);
        if self.request_turn(task, lane.clone()) {
            return Ok(());
        }
        let name = if let Lane::Service(name) = &lane {
            name
        } else {
            plugin.name()
        };
        Err(Fault::wait(
            Cause::Throttled,
            TURN_RECHECK,
            format!("{name} is busy creating other jobs"),
        ))
    }

    fn lane(&self, task: &Task, plugin: &dyn Plugin, run: &Run) -> Lane {
        let target = run.target.as_str().into();
        match plugin.external_jobs(task).and_then(|jobs| jobs.service(task)) {
            Some(service) => Lane::Service(service.into()),
            None if self.version.as_ref().is_some_and(|it| it.is_large) => {
                Lane::TargetForLargeObjects(target)
            }
            None => Lane::Target(target),
        }
    }

    fn request_turn(&self, task: &Task, lane: Lane) -> bool {
        let admission = &self.reconciler.admission;
        admission.with(|admission, _| admission.request_turn(self.key, lane, task.action.rank()))
    }

    async fn store(&mut self, write: StatusWrite) -> Result<Flow, Fault> {
        let StatusWrite {
            mut status,
            notes,
            finalizers,
            wait_for_sinks,
        } = write;
        if let Some((action, spec)) = self.snapshot.action.as_ref().zip(self.loaded_spec())
            && let Some(translator) = self.handlers.translators.of(spec)
        {
            translator.amend(action, spec, &mut status, now());
        }
        let Some(stored) = self.snapshot.status.clone().filter(|stored| *stored != status) else {
            return Ok(Flow::Continue);
        };
        if let Some(notice) = self
            .notice(&status)
            .filter(|_| status.is_final() && !stored.is_final())
        {
            let behind = self
                .handlers
                .sinks
                .iter()
                .filter(|sink| !sink.announce_end(notice))
                .count();
            if behind > 0 && !wait_for_sinks.is_zero() {
                self.wake_in(wait_for_sinks);
                return Ok(Flow::DecideAgain);
            }
        }
        self.snapshot.memory.draft = None;
        if status.creating.is_some() {
            self.reconciler
                .term
                .lock()
                .unsettled_creates
                .insert(self.key.clone());
        }
        if !self.edit_metadata(&finalizers, &[], Vec::new()).await? || !self.write_status(&status).await? {
            return Ok(Flow::Stop);
        }
        self.report_change(&stored, &status, &notes);
        Ok(Flow::Continue)
    }

    async fn cancel(&mut self, record: &AttemptRecord) -> Result<Flow, Fault> {
        let Some(task) = &self.task else {
            return Ok(Flow::Continue);
        };
        let (task, plugin) = task
            .as_ref()
            .map_err(|failure| Fault::invalid_spec(&failure.message))?;
        if let Some((jobs, handle)) = plugin.external_jobs(task).zip(record.handle.as_deref()) {
            let cancelled = jobs.cancel(task, handle).await;
            cancelled.inspect_err(|refusal| self.report_refused_cleanup(&record.workload, refusal))?;
        }
        if let Some(status) = self.snapshot.without_handle(&record.workload) {
            self.write_status(&status).await?;
        }
        // The next workload, or the next job to cancel, is waiting for this.
        self.wake_in(Duration::ZERO);
        Ok(Flow::Stop)
    }

    /// A step that is refused does not delay the others. It is retried for ever, and never changes an outcome.
    async fn clean_up(&mut self, due: &[(usize, Cleanup)]) -> Result<Flow, Fault> {
        let before = std::mem::take(&mut self.snapshot.workloads);
        let mut result = Ok(Flow::Continue);
        for (index, steps) in due {
            let Some((watches, workload)) = self.watches.get(*index).zip(before.get(*index)) else {
                continue;
            };
            let stopped = if steps.stop {
                watches.abort(workload).await
            } else {
                Ok(())
            };
            let released = if steps.release {
                watches.finalize(workload).await
            } else {
                Ok(())
            };
            let removed = if steps.remove {
                watches.remove(workload).await
            } else {
                Ok(())
            };
            let suspended = match steps.set_suspended {
                Some(is_suspended) => watches.set_suspended(workload, is_suspended).await,
                None => Ok(()),
            };
            if let Err(refusal) = stopped.and(released).and(removed).and(suspended) {
                self.report_refused_cleanup(&workload.key.name, &refusal);
                result = Err(refusal);
            }
        }
        self.take_workloads();
        // No watch event reports our own writes, and the action may be waiting for exactly those.
        let awaits_them = self.snapshot.active().is_some()
            || self
                .snapshot
                .action
                .as_ref()
                .is_some_and(|action| action.has_finalizer(WORKLOADS_FINALIZER));
        if awaits_them && result.is_ok() && before.iter().any(|it| !self.snapshot.workloads.contains(it)) {
            self.wake_in(Duration::ZERO);
        }
        result
    }

    /// Wakes the action when a workload that was asked to stop has ignored that for too long.
    pub fn wake_for_overdue_stops(&mut self) {
        let stopping = self
            .snapshot
            .workloads
            .iter()
            .filter(|workload| !workload.stopped && !workload.needs_abort);
        let times = stopping.filter_map(|workload| workload.abort_again_at);
        let pause = times
            .filter_map(|time| Instant::from(time).checked_duration_since(Instant::now()))
            .min();
        pause
            .filter(|pause| !pause.is_zero())
            .inspect(|pause| self.wake_in(*pause));
    }

    async fn delete_action(&self) -> Result<Flow, Fault> {
        let Some(action) = &self.snapshot.action else {
            return Ok(Flow::Continue);
        };
        if self.handlers.sinks.iter().any(|sink| sink.delays_expiry(action)) || self.has_unarchived_child() {
            return Ok(Flow::Continue);
        }
        self.delete(self.key, &action.uid).await
    }

    async fn delete_children(&self) -> Result<Flow, Fault> {
        let Some(parent) = &self.version else {
            return Ok(Flow::Continue);
        };
        for (key, child) in self.reconciler.actions.cache.owned_by(self.key) {
            if child.is_active() && child.parent().is_some_and(|(_, uid)| **uid == *parent.uid) {
                self.delete(&key, &child.uid).await?;
            }
        }
        Ok(Flow::Continue)
    }

    async fn delete(&self, key: &Key, uid: &str) -> Result<Flow, Fault> {
        let deleted = self.reconciler.actions.api.delete(key, uid, "Background").await;
        deleted.map(|_| Flow::Continue).map_err(|error| fault(&error))
    }

    async fn follow_up(
        &mut self,
        deadline: Option<Timestamp>,
        awaits_workloads: bool,
    ) -> Result<Flow, Fault> {
        let sinks = &self.handlers.sinks;
        let status = self.snapshot.status.clone().unwrap_or_default();
        let Some(notice) = self.notice(&status) else {
            for sink in sinks {
                sink.forget(self.key);
            }
            return Ok(Flow::Continue);
        };
        let wishes: Vec<_> = sinks
            .iter()
            .map(|sink| (sink.finalizer(), sink.follow_up(notice, deadline)))
            .collect();
        let released = wishes
            .iter()
            .filter(|(_, wish)| wish.release)
            .map(|(finalizer, _)| *finalizer);
        let released: Vec<_> = released
            .chain((!awaits_workloads).then_some(WORKLOADS_FINALIZER))
            .chain(self.may_leave_its_array().then_some(ARRAY_FINALIZER))
            .collect();
        let labels = wishes.iter().flat_map(|(_, wish)| wish.labels.clone()).collect();
        if !self.edit_metadata(&[], &released, labels).await? {
            return Ok(Flow::Stop);
        }
        if let Some(time) = wishes.iter().filter_map(|(_, wish)| wish.wake_at).min() {
            self.wake_in(time.duration_since(now()).try_into().unwrap_or_default());
        }
        if wishes.iter().any(|(_, wish)| wish.delete) {
            self.delete_action().await
        } else {
            Ok(Flow::Continue)
        }
    }

    fn notice<'a>(&'a self, status: &'a TaskActionStatus) -> Option<Notice<'a>> {
        let action = self.snapshot.action.as_ref()?;
        Some(Notice {
            action,
            spec: self.loaded_spec(),
            status,
            workloads: &self.snapshot.workloads,
            now: now(),
        })
    }
}
