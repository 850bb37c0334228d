//! Keeps the decoded specs of arrays, which the cache of actions leaves out, so that each is read once and not for each child.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use taskaction_lifecycle::{Action, Cause, Fault};
use taskaction_translate::Array;

use crate::{actions::Actions, cached::CachedSpec};

/// In bytes of JSON. The decoded form can take several times as much. Beyond it, the least recently used are read again.
const BUDGET: usize = 4 << 20;
const LEAST_SIZE: usize = 4 << 10;

/// The most recently used is last.
#[derive(Default)]
pub struct Plans(Mutex<VecDeque<Entry>>);

struct Entry {
    uid: String,
    generation: i64,
    size: usize,
    plan: Arc<Array>,
}

impl Plans {
    pub async fn of(&self, array: &Action, actions: &Actions) -> Result<Arc<Array>, Fault> {
        let known = {
            let mut entries = self.0.lock();
            let position = entries.iter().rposition(|entry| entry.uid == array.uid);
            position.and_then(|position| entries.remove(position))
        };
        let entry = match known.filter(|entry| entry.generation == array.generation) {
            Some(entry) => entry,
            None => read(array, actions).await?,
        };
        let plan = entry.plan.clone();
        let mut entries = self.0.lock();
        entries.push_back(entry);
        while entries.iter().map(|entry| entry.size).sum::<usize>() > BUDGET {
            entries.pop_front();
        }
        Ok(plan)
    }
}

async fn read(array: &Action, actions: &Actions) -> Result<Entry, Fault> {
    let whole = actions
        .load(&array.key())
        .await?
        .filter(|live| *live.uid == *array.uid);
    let whole = whole.ok_or_else(|| Fault::system(Cause::NotFound, "the action no longer exists"))?;
    let plan = Array::new(&array.name, whole.decode_spec().fields)?;
    let (CachedSpec::Whole(json) | CachedSpec::Outline(json, _)) = &whole.spec;
    Ok(Entry {
        uid: array.uid.clone(),
        generation: array.generation,
        size: (json.len() + plan.parts.count() * size_of::<u32>()).max(LEAST_SIZE),
        plan: Arc::new(plan),
    })
}
