//! The latest answer about each job. It is asked for in the background, so no reconcile waits for a connector.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskaction_cluster::Key;
use taskaction_lifecycle::Fault;
use taskaction_plugin::Waker;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::messages::{connector::Resource, core::TaskLog};

type Answer = Result<Resource, Fault>;

pub struct Polls {
    by_action: Arc<Mutex<HashMap<Key, Poll>>>,
    wake: Waker,
    interval: Duration,
}

struct Poll {
    handle: String,
    latest: Arc<Mutex<Option<(Answer, Instant)>>>,
    in_flight: Option<AbortOnDropHandle<()>>,
    began: Instant,
}

impl Polls {
    /// It shares the answers, and the polls in flight, of the `earlier` one.
    pub fn new(wake: Waker, interval: Duration, earlier: Option<&Self>) -> Self {
        Self {
            by_action: earlier.map(|it| it.by_action.clone()).unwrap_or_default(),
            wake,
            interval,
        }
    }

    /// Starts `poll` if one is due, and wakes the action when that has its answer. If none is in flight, this
    /// also returns how long it is until the next is due.
    pub fn latest(
        &self,
        action: &Key,
        handle: &str,
        poll: impl Future<Output = Answer> + Send + 'static,
    ) -> (Option<Answer>, Option<Duration>) {
        let mut by_action = self.by_action.lock();
        let now = Instant::now();
        if by_action
            .get(action)
            .is_some_and(|earlier| earlier.handle != handle)
        {
            by_action.remove(action);
        }
        let new = || Poll {
            handle: handle.to_owned(),
            latest: Arc::default(),
            in_flight: None,
            began: now,
        };
        let state = by_action.entry(action.clone()).or_insert_with(new);
        let (answer, answered_at) = state.latest.lock().clone().unzip();
        state.in_flight.take_if(|_| answered_at >= Some(state.began));
        let due_in = answered_at.and_then(|at| (at + self.interval).checked_duration_since(now));
        if state.in_flight.is_none() && due_in.is_none() && !is_final(answer.as_ref()) {
            let latest = state.latest.clone();
            let wake = self.wake.clone();
            let action = action.clone();
            let task = tokio::spawn(async move {
                let answer = poll.await;
                *latest.lock() = Some((answer, Instant::now()));
                wake(&action);
            });
            state.in_flight = Some(AbortOnDropHandle::new(task));
            state.began = now;
        }
        (answer, due_in)
    }

    pub fn has_ended(&self, action: &Key, handle: &str) -> bool {
        is_final(self.answer(action, handle).as_ref())
    }

    pub fn links(&self, action: &Key, handle: &str) -> Vec<TaskLog> {
        self.answer(action, handle)
            .and_then(Result::ok)
            .map(|resource| resource.log_links)
            .unwrap_or_default()
    }

    pub fn forget(&self, action: &Key) {
        self.by_action.lock().remove(action);
    }

    fn answer(&self, action: &Key, handle: &str) -> Option<Answer> {
        let latest = self
            .by_action
            .lock()
            .get(action)
            .filter(|poll| poll.handle == handle)?
            .latest
            .lock()
            .clone();
        latest.map(|(answer, _)| answer)
    }
}

fn is_final(answer: Option<&Answer>) -> bool {
    answer.is_some_and(|answer| answer.as_ref().is_ok_and(Resource::has_ended))
}
