//! Evaluates users' CEL on a thread of its own, so that no watch, probe or Lease waits for it.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock, Weak},
    thread,
};

use parking_lot::{Condvar, Mutex};
use taskaction_api::Timestamp;
use tokio::sync::watch;

use super::{RuleMatch, Rules};

/// The interpreter recurses, with large frames in a debug build.
const STACK: usize = 16 << 20;

/// What the rules say of an object, and when we learnt that.
pub type Evaluated = (Result<RuleMatch, String>, Timestamp);

/// The evaluation of one version of an object. If it is dropped before its turn, it never runs.
pub struct Evaluation {
    job: Mutex<Option<Job>>,
    result: watch::Sender<Option<Evaluated>>,
}

struct Job {
    rules: Rules,
    /// As text, which takes a fraction of the memory while it waits.
    object: String,
    on_done: Box<dyn FnOnce() + Send>,
}

/// The namespaces that have evaluations waiting. They are served in turn.
static WAITING: Mutex<VecDeque<(String, VecDeque<Weak<Evaluation>>)>> = Mutex::new(VecDeque::new());
static ADDED: Condvar = Condvar::new();
static HAS_THREAD: LazyLock<bool> = LazyLock::new(|| {
    thread::Builder::new()
        .name("cel".to_owned())
        .stack_size(STACK)
        .spawn(work)
        .is_ok()
});

impl Evaluation {
    pub fn start(
        namespace: &str,
        rules: Rules,
        object: String,
        on_done: impl FnOnce() + Send + 'static,
    ) -> Arc<Self> {
        let job = Mutex::new(Some(Job {
            rules,
            object,
            on_done: Box::new(on_done),
        }));
        let evaluation = Arc::new(Self {
            job,
            result: watch::Sender::new(None),
        });
        if !*HAS_THREAD {
            evaluation.run();
            return evaluation;
        }
        let mut waiting = WAITING.lock();
        match waiting.iter_mut().find(|(name, _)| name == namespace) {
            Some((_, line)) => line.push_back(Arc::downgrade(&evaluation)),
            None => waiting.push_back((namespace.to_owned(), [Arc::downgrade(&evaluation)].into())),
        }
        ADDED.notify_one();
        evaluation
    }

    pub fn result(&self) -> Option<Evaluated> {
        self.result.borrow().clone()
    }

    pub async fn finished(&self) -> Option<Evaluated> {
        self.result
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()?
            .clone()
    }

    fn run(&self) {
        let Some(Job {
            rules,
            object,
            on_done,
        }) = self.job.lock().take()
        else {
            return;
        };
        // A panic in the interpreter must not end the thread that every namespace shares.
        let matched =
            std::panic::catch_unwind(|| rules.evaluate(&serde_json::from_str(&object).unwrap_or_default()));
        let matched = matched.unwrap_or(Err(
            "spec.resource: its expressions cannot be evaluated".to_owned()
        ));
        self.result.send_replace(Some((matched, Timestamp::now())));
        on_done();
    }
}

fn work() {
    loop {
        let mut waiting = WAITING.lock();
        ADDED.wait_while(&mut waiting, |waiting| waiting.is_empty());
        let next = waiting.front_mut().and_then(|(_, line)| line.pop_front());
        drop(waiting);
        next.and_then(|evaluation| evaluation.upgrade())
            .inspect(|evaluation| evaluation.run());
        // Its namespace goes to the back only now, behind any that have arrived meanwhile.
        let mut waiting = WAITING.lock();
        let served = waiting.pop_front().filter(|(_, line)| !line.is_empty());
        waiting.extend(served);
    }
}
