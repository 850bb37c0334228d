//! Limits how much runs at once, and lets namespaces take turns.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Only a few of a namespace's tasks may stand in the line that all share, so another namespace's task waits for at most those.
pub struct Turns {
    all: Semaphore,
    share: usize,
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Turns {
    pub fn new(limit: usize) -> Self {
        Self {
            all: Semaphore::new(limit),
            share: limit.div_ceil(2),
            namespaces: Mutex::default(),
        }
    }

    pub async fn run<T>(&self, namespace: &str, work: impl Future<Output = T>) -> T {
        let own = self.line_of(namespace);
        // Neither is ever closed.
        let _permits = (own.acquire().await, self.all.acquire().await);
        work.await
    }

    fn line_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut lines = self.namespaces.lock();
        lines.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            lines.retain(|_, line| line.strong_count() > 0);
            let line = Arc::new(Semaphore::new(self.share));
            lines.insert(namespace.to_owned(), Arc::downgrade(&line));
            line
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_flood_does_not_hold_up_another_namespace() {
        let turns = Turns::new(2);
        let order = Mutex::new(Vec::new());
        let task = |namespace| {
            let order = &order;
            turns.run(namespace, async move {
                tokio::task::yield_now().await;
                order.lock().push(namespace);
            })
        };
        join_all([vec!["flood"; 20], vec!["quiet"]].concat().into_iter().map(task)).await;
        assert!(order.lock()[..2].contains(&"quiet"));
    }
}
