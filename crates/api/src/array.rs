//! The fields of an array, which runs its work once for each of many items.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use taskaction_items::{Indexes, ItemValue, Variables};

use crate::status::is_default;

/// On the children of an array and on their Pods: the array's name.
pub const ARRAY_LABEL: &str = "taskaction.flyte.org/array";
/// Keeps a child until its array's status has recorded its items.
pub const ARRAY_FINALIZER: &str = "taskaction.flyte.org/items";

pub const MOST_ITEMS: u32 = 10_000_000;
pub const MOST_PODS: u32 = 100_000;
pub const MOST_PARALLEL: u32 = 10_000;
const DEFAULT_PARALLELISM: u32 = 100;
const INDEXES: &str = "^ *[0-9]+( *- *[0-9]+)? *(, *[0-9]+( *- *[0-9]+)? *)*$";

/// Runs the template or the resource once for each item. Set exactly one of count, matrix and items.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArraySpec {
    /// This many items, which differ only in TASKACTION_INDEX.
    #[schemars(with = "Option<i32>", range(min = 1, max = MOST_ITEMS))]
    pub count: Option<u32>,
    /// An item for each combination of these variables' values. The names are sorted, and the last varies fastest.
    #[serde(default)]
    #[schemars(schema_with = "matrix_schema")]
    pub matrix: Option<BTreeMap<String, Vec<ItemValue>>>,
    /// Each item's variables.
    #[serde(default)]
    #[schemars(schema_with = "items_schema")]
    pub items: Option<Vec<Variables>>,
    /// Run only the items with these indexes, such as "3,7,10-19". Default: all.
    #[schemars(length(max = 131_072), regex(pattern = INDEXES))]
    pub indexes: Option<String>,
    /// How many Pods run at once. It can be edited. Default: 100.
    #[schemars(with = "Option<i32>", range(min = 1, max = MOST_PARALLEL))]
    pub parallelism: Option<u32>,
    /// Give up after more than this many items have failed. It can be edited. Default: no limit.
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub max_failures: Option<u32>,
    /// How many items one Pod runs, in turn. Above 1 it needs a template with a command. Default: 1.
    #[schemars(with = "Option<i32>", range(min = 1, max = MOST_ITEMS))]
    pub items_per_pod: Option<u32>,
}

impl ArraySpec {
    pub fn parallelism(&self) -> usize {
        self.parallelism.unwrap_or(DEFAULT_PARALLELISM) as usize
    }
}

/// Set by the operator on each child of an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArrayPart {
    /// The items that this child runs.
    #[schemars(with = "String", length(max = 262_144))]
    pub indexes: Indexes,
    /// Its Pod runs them in turn, through the runner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses_runner: bool,
}

/// What has become of the items.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ArrayStatus {
    /// How many are to run.
    #[schemars(with = "i32")]
    pub total: u32,
    /// How many are running.
    #[schemars(with = "i32")]
    pub running: u32,
    /// How many have succeeded.
    #[schemars(with = "i32")]
    pub succeeded: u32,
    /// How many have failed, and have no retry left.
    #[schemars(with = "i32")]
    pub failed: u32,
    /// Which have succeeded, such as "0-1,3".
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub succeeded_indexes: Indexes,
    /// Which have failed.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub failed_indexes: Indexes,
    /// The failed items, grouped by cause.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: Vec<FailedItems>,
    /// In a child that uses the runner: how many attempts its first unfinished item has spent.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "i32")]
    pub attempts_spent: u32,
}

/// Items that have failed in the same way.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedItems {
    /// A fixed name for the error, such as NonZeroExit.
    pub code: String,
    /// Their exit code, if they have one.
    pub exit_code: Option<i32>,
    /// Which they are.
    #[schemars(with = "String")]
    pub indexes: Indexes,
    /// The error of the first of them to fail.
    pub message: String,
}

impl ArrayStatus {
    /// Those of `indexes` that have neither succeeded nor failed.
    pub fn unfinished(&self, indexes: &Indexes) -> Indexes {
        indexes
            .without(&self.succeeded_indexes)
            .without(&self.failed_indexes)
    }
}

fn matrix_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "minProperties": 1,
        "maxProperties": 64,
        "additionalProperties": {"type": "array", "minItems": 1, "items": {"x-kubernetes-int-or-string": true}},
    })
}

fn items_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 100_000,
        "items": {"type": "object", "maxProperties": 64, "additionalProperties": {"x-kubernetes-int-or-string": true}},
    })
}
