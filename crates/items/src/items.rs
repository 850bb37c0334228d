//! Which variables each item has.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::Indexes;

pub type Variables = BTreeMap<String, ItemValue>;

/// Other numbers are not allowed, since YAML turns `3.10` into `3.1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text or a whole number")]
pub enum ItemValue {
    Text(String),
    Whole(i64),
}

impl fmt::Display for ItemValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Whole(number) => write!(f, "{number}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Items {
    /// They have no variables.
    Count(u32),
    /// Every combination. The keys are sorted, and the last varies fastest.
    Matrix(BTreeMap<String, Vec<ItemValue>>),
    /// Each with its index, in order.
    Listed(Vec<(u32, Variables)>),
}

impl Items {
    /// How many there are, or `u64::MAX` if more.
    pub fn count(&self) -> u64 {
        match self {
            Self::Count(count) => (*count).into(),
            Self::Matrix(axes) if axes.is_empty() => 0,
            Self::Matrix(axes) => axes
                .values()
                .fold(1, |count, values| count.saturating_mul(values.len() as u64)),
            Self::Listed(items) => items.len() as u64,
        }
    }

    pub fn variables(&self, index: u32) -> Variables {
        match self {
            Self::Count(_) => Variables::new(),
            Self::Matrix(axes) => {
                let mut rest = index as usize;
                let pick = |(name, values): (&String, &Vec<ItemValue>)| {
                    let value = values.get(rest.checked_rem(values.len())?)?;
                    rest /= values.len();
                    Some((name.clone(), value.clone()))
                };
                axes.iter().rev().filter_map(pick).collect()
            }
            Self::Listed(items) => {
                let position = items.binary_search_by_key(&index, |(index, _)| *index);
                position
                    .map(|position| items[position].1.clone())
                    .unwrap_or_default()
            }
        }
    }

    /// Each value with the name of its variable. A value that several items share comes once.
    pub fn values(&self) -> Vec<(&str, &ItemValue)> {
        match self {
            Self::Count(_) => Vec::new(),
            Self::Matrix(axes) => {
                let of_each = axes
                    .iter()
                    .map(|(name, values)| values.iter().map(|value| (name.as_str(), value)));
                of_each.flatten().collect()
            }
            Self::Listed(items) => {
                let all = items.iter().flat_map(|(_, variables)| variables);
                all.map(|(name, value)| (name.as_str(), value)).collect()
            }
        }
    }

    /// The smallest form that gives these indexes the same variables.
    pub fn only(&self, indexes: &Indexes) -> Self {
        let is_smaller_whole = match self {
            Self::Count(_) => true,
            Self::Matrix(axes) => {
                axes.values().map(Vec::len).sum::<usize>() <= axes.len() * indexes.len() as usize
            }
            Self::Listed(_) => false,
        };
        if is_smaller_whole {
            return self.clone();
        }
        Self::Listed(
            indexes
                .iter()
                .map(|index| (index, self.variables(index)))
                .collect(),
        )
    }
}

/// A name that every shell can read, and that is not one of the operator's own.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        && !name.starts_with("TASKACTION_")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_matrix_is_ordered_by_its_sorted_keys_and_any_part_of_it_agrees() {
        let items: Items =
            serde_json::from_value(json!({"matrix": {"SEED": [1, 2, 3], "LR": ["0.1", "0.01"]}})).unwrap();
        assert_eq!(items.count(), 6);
        assert_eq!(json!(items.variables(1)), json!({"LR": "0.1", "SEED": 2}));
        assert_eq!(json!(items.variables(3)), json!({"LR": "0.01", "SEED": 1}));
        for text in ["4", "1,5", "0-5"] {
            let indexes: Indexes = text.parse().unwrap();
            let part = items.only(&indexes);
            assert!(
                indexes
                    .iter()
                    .all(|index| part.variables(index) == items.variables(index))
            );
            assert_eq!(part == items, text == "0-5");
        }
    }
}
