//! `results`: a row for each item of an array, and for each other action.

mod table;

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use serde_json::{Map, Value, json};
use taskaction_api::{ArrayStatus, TaskAction};
use taskaction_items::{Indexes, Items};

use self::table::{Column, Row};
use crate::{
    Error,
    arguments::Results,
    array::{self, Runs},
    selection::drop_retried,
    session::{Session, has_ended},
    tally::ActionState,
};

/// What an action of one task says of it.
#[derive(Default)]
struct Outcome {
    is_running: bool,
    exit_code: Option<i32>,
    seconds: Option<f64>,
    result: Option<String>,
}

enum Source {
    Action {
        state: ActionState,
        error: Option<String>,
        outcome: Outcome,
    },
    Array(Box<ArrayResults>),
}

struct ArrayResults {
    items: Items,
    selected: Indexes,
    whole: ArrayStatus,
    has_ended: bool,
    /// By index, for the items that have had a Pod to themselves.
    outcomes: HashMap<u32, Outcome>,
}

pub async fn results(session: &Session, options: &Results) -> Result<(), Error> {
    let mut actions = options.selection.some_actions(session).await?;
    let mut sources = Vec::new();
    let mut arrays = HashSet::new();
    if options.selection.selector.is_some() {
        drop_retried(&mut actions);
    }
    for action in &actions {
        if action.spec.array.is_none() {
            let error = action
                .status
                .as_ref()
                .and_then(|status| Some(status.error_state.as_ref()?.code.clone()));
            sources.push((
                action.name_any(),
                Source::Action {
                    state: ActionState::of(action),
                    error,
                    outcome: Outcome::of(action),
                },
            ));
        } else if arrays.insert(array::first_uid(action)) {
            let runs = Runs::of(session, action).await?;
            sources.push((
                runs.first().name_any(),
                Source::Array(Box::new(ArrayResults::read(session, runs).await?)),
            ));
        }
    }
    let has_names = options.selection.selector.is_some() || !matches!(sources[..], [(_, Source::Array(_))]);
    let rows = || {
        sources.iter().flat_map(|(name, source)| {
            source.rows().map(move |mut row| {
                row.extend(has_names.then(|| (Column::Name, json!(name))));
                row
            })
        })
    };
    table::print(rows, options.sort_by.as_deref(), session.format)
}

impl Outcome {
    fn of(action: &TaskAction) -> Self {
        let status = action.status.as_ref();
        let record = status.and_then(|status| status.attempt_history.last());
        let times = record.and_then(|record| record.started_at.as_ref().zip(record.finished_at.as_ref()));
        Self {
            is_running: ActionState::of(action) == ActionState::Running,
            exit_code: record.and_then(|record| record.exit_code),
            seconds: times.map(|(start, end)| end.0.duration_since(start.0).as_secs_f64().max(0.0)),
            result: status.and_then(|status| status.result.clone()),
        }
    }

    fn row(&self, outcome: &str, error: Option<&str>) -> Row {
        let mut row = Row::from([
            (Column::Outcome, json!(outcome)),
            (Column::ExitCode, json!(self.exit_code)),
            (Column::Duration, json!(self.seconds)),
        ]);
        row.extend(error.map(|code| (Column::Error, json!(code))));
        match self
            .result
            .as_deref()
            .map(|text| (text, serde_json::from_str::<Map<String, Value>>(text)))
        {
            Some((_, Ok(fields))) => row.extend(
                fields
                    .into_iter()
                    .map(|(key, value)| (Column::ResultKey(key), value)),
            ),
            Some((text, Err(_))) => row.extend([(Column::Result, json!(text))]),
            None => {}
        }
        row
    }
}

impl Source {
    fn rows(&self) -> Box<dyn Iterator<Item = Row> + '_> {
        match self {
            Self::Action {
                state,
                error,
                outcome,
            } => Box::new([outcome.row(state.word(), error.as_deref())].into_iter()),
            Self::Array(array) => Box::new(array.selected.iter().map(|index| array.row(index))),
        }
    }
}

impl ArrayResults {
    async fn read(session: &Session, mut runs: Runs) -> Result<Self, Error> {
        let (items, selected) = array::items_of(runs.first())?;
        let mut outcomes = HashMap::new();
        let keep = |child: TaskAction| {
            let alone = child.spec.array_part.as_ref().filter(|part| !part.uses_runner);
            outcomes.extend(alone.and_then(|part| Some((part.indexes.first()?, Outcome::of(&child)))));
        };
        runs.read_children(session, keep).await?;
        Ok(Self {
            items,
            selected,
            whole: runs.whole(),
            has_ended: has_ended(&runs.latest),
            outcomes,
        })
    }

    fn row(&self, index: u32) -> Row {
        let unknown = Outcome::default();
        let own = self.outcomes.get(&index).unwrap_or(&unknown);
        let mut row = if self.whole.succeeded_indexes.contains(index) {
            let mut row = own.row("succeeded", None);
            row.insert(Column::ExitCode, json!(0));
            row
        } else if let Some(group) = self
            .whole
            .failures
            .iter()
            .find(|group| group.indexes.contains(index))
        {
            let mut row = own.row("failed", Some(&group.code));
            row.insert(Column::ExitCode, json!(group.exit_code));
            row
        } else if self.has_ended {
            unknown.row("unfinished", None)
        } else {
            unknown.row(if own.is_running { "running" } else { "waiting" }, None)
        };
        row.insert(Column::Index, json!(index));
        row.extend(
            self.items
                .variables(index)
                .into_iter()
                .map(|(name, value)| (Column::Variable(name), json!(value))),
        );
        row
    }
}
