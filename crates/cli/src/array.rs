//! An array together with the copies that `retry` has made of it, which give one answer.

use std::collections::HashSet;

use kube::{ResourceExt, api::ListParams};
use taskaction_api::{ARRAY_LABEL, ArrayStatus, RETRY_OF, TaskAction};
use taskaction_cluster::Key;
use taskaction_items::{Indexes, Items};
use taskaction_lifecycle::array::{add_ended_child, add_rerun};
use taskaction_translate::selected_items;

use crate::{
    Error,
    selection::without_work,
    session::{Session, decode},
};

/// On each copy: the UID of the array that was first submitted.
pub const FIRST_RUN_LABEL: &str = "taskaction.flyte.org/first-run";

pub struct Runs {
    earlier: Vec<TaskAction>,
    /// It runs all that had not succeeded, so its outcome is that of the whole.
    pub latest: TaskAction,
}

/// The latest run of each array, in place of an earlier one.
pub async fn latest_runs(session: &Session, mut actions: Vec<TaskAction>) -> Result<Vec<TaskAction>, Error> {
    for action in actions.iter_mut().filter(|action| action.spec.array.is_some()) {
        *action = Runs::of(session, action).await?.latest;
    }
    let mut seen = HashSet::new();
    actions.retain(|action| seen.insert(action.uid()));
    Ok(actions)
}

impl Runs {
    /// `member` is the array or any of its copies.
    pub async fn of(session: &Session, member: &TaskAction) -> Result<Self, Error> {
        let first_uid = first_uid(member);
        let mut runs = Vec::new();
        let params = ListParams::default().labels(&format!("{FIRST_RUN_LABEL}={first_uid}"));
        session
            .actions
            .for_each(&session.namespace, &params, |copy| {
                runs.extend(decode(&copy).ok());
            })
            .await?;
        // Their names end in a count.
        runs.sort_by_key(|run| (run.name_any().len(), run.name_any()));
        let first_name = runs
            .first()
            .and_then(|copy| copy.annotations().get(RETRY_OF).cloned());
        let key = Key::new(
            &session.namespace,
            first_name.unwrap_or_else(|| member.name_any()),
        );
        if let Some(first) = session
            .actions
            .get(&key)
            .await?
            .filter(|first| first.uid() == first_uid)
        {
            runs.insert(0, decode(&first)?);
        }
        Ok(Self {
            latest: runs.pop().unwrap_or_else(|| member.clone()),
            earlier: runs,
        })
    }

    /// The first submitted comes first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &TaskAction> {
        self.earlier.iter().chain([&self.latest])
    }

    pub fn first(&self) -> &TaskAction {
        self.earlier.first().unwrap_or(&self.latest)
    }

    /// What the runs' own statuses say of the whole.
    pub fn whole(&self) -> ArrayStatus {
        let mut whole = status_of(self.first());
        for run in self.all().skip(1) {
            let rerun = run
                .spec
                .array
                .as_ref()
                .and_then(|array| array.indexes.as_ref()?.parse().ok());
            add_rerun(&mut whole, &rerun.unwrap_or_default(), &status_of(run));
        }
        whole
    }

    /// Calls `each` with every child, those of later runs last. Items can still finish while an array's children are being
    /// stopped, after its own status is final, so this adds those.
    pub async fn read_children(
        &mut self,
        session: &Session,
        mut each: impl FnMut(TaskAction),
    ) -> Result<(), Error> {
        for run in self.earlier.iter_mut().chain([&mut self.latest]) {
            let mut items = status_of(run);
            for_each_child(session, run, |child| {
                let ended = child.status.as_ref().filter(|status| status.is_final());
                if let Some((part, status)) = child.spec.array_part.as_ref().zip(ended) {
                    add_ended_child(&mut items, &part.indexes, status);
                }
                each(child);
            })
            .await?;
            run.status.get_or_insert_default().array = Some(Box::new(items));
        }
        Ok(())
    }
}

pub fn first_uid(run: &TaskAction) -> String {
    run.labels()
        .get(FIRST_RUN_LABEL)
        .cloned()
        .or(run.uid())
        .unwrap_or_default()
}

/// The items of one run, and which of them it runs.
pub fn items_of(run: &TaskAction) -> Result<(Items, Indexes), Error> {
    let array = run.spec.array.clone().unwrap_or_default();
    selected_items(*array).map_err(|fault| Error::Input(format!("{}: {fault}", run.name_any())))
}

/// They come without their work.
pub async fn for_each_child(
    session: &Session,
    array: &TaskAction,
    mut each: impl FnMut(TaskAction),
) -> Result<(), Error> {
    let uid = array.uid().unwrap_or_default();
    let params = ListParams::default().labels(&format!("{ARRAY_LABEL}={}", array.name_any()));
    let keep = |object| {
        let own = decode(&object)
            .ok()
            .filter(|child| child.owner_references().iter().any(|owner| owner.uid == uid));
        own.map(without_work).into_iter().for_each(&mut each);
    };
    Ok(session
        .actions
        .for_each(&session.namespace, &params, keep)
        .await?)
}

fn status_of(run: &TaskAction) -> ArrayStatus {
    run.status
        .as_ref()
        .and_then(|status| status.array.as_deref().cloned())
        .unwrap_or_default()
}

pub fn counts(
    ArrayStatus {
        total,
        running,
        succeeded,
        failed,
        ..
    }: &ArrayStatus,
) -> String {
    let left = total.saturating_sub(succeeded + failed + running);
    let parts = [
        (*succeeded, "succeeded"),
        (*failed, "failed"),
        (*running, "running"),
        (left, "unfinished"),
    ];
    let parts: Vec<_> = parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    format!(
        "{total} {}: {}",
        if *total == 1 { "item" } else { "items" },
        parts.join(", ")
    )
}
