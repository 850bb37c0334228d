//! Sets of indexes.

use std::{fmt, ops::Range, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A set in Kubernetes' notation, such as `1,3-5`. Its cost follows the number of ranges, not that of indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Indexes(
    /// In order. None is empty, and no two touch.
    Vec<Range<u32>>,
);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{0:.40}\" is neither an index nor a rising range such as 10-19")]
pub struct InvalidIndexes(String);

impl Indexes {
    pub fn len(&self) -> u32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        Some(self.0.first()?.start)
    }

    pub fn last(&self) -> Option<u32> {
        Some(self.0.last()?.end - 1)
    }

    pub fn contains(&self, index: u32) -> bool {
        self.first_from(index) == Some(index)
    }

    /// The least that is at least `index`.
    pub fn first_from(&self, index: u32) -> Option<u32> {
        Some(self.ranges_from(index).first()?.start.max(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.0.iter().cloned().flatten()
    }

    pub fn within(&self, bounds: Range<u32>) -> Self {
        let touching = self
            .ranges_from(bounds.start)
            .iter()
            .take_while(|range| range.start < bounds.end);
        let clipped = touching.map(|range| range.start.max(bounds.start)..range.end.min(bounds.end));
        Self(clipped.filter(|range| !range.is_empty()).collect())
    }

    pub fn without(&self, others: &Self) -> Self {
        let mut kept = Vec::new();
        for range in &self.0 {
            let mut start = range.start;
            for gap in others.within(range.clone()).0 {
                kept.push(start..gap.start);
                start = gap.end;
            }
            kept.push(start..range.end);
        }
        kept.retain(|range| !range.is_empty());
        Self(kept)
    }

    pub fn add(&mut self, others: &Self) {
        for range in &others.0 {
            self.add_range(range.clone());
        }
    }

    /// The first index of each of the consecutive groups that have this many.
    pub fn starts_of_groups(&self, size: u32) -> Vec<u32> {
        let size = size.max(1);
        let mut starts = Vec::new();
        let mut to_skip = 0;
        for range in &self.0 {
            starts.extend(range.clone().skip(to_skip as usize).step_by(size as usize));
            to_skip = (to_skip + size - (range.end - range.start) % size) % size;
        }
        starts
    }

    /// The length of its text, found without writing that.
    pub fn text_length(&self) -> usize {
        let width = |index: u32| index.checked_ilog10().unwrap_or(0) as usize + 2;
        let of_range =
            |range: &Range<u32>| width(range.start) + if range.len() > 1 { width(range.end - 1) } else { 0 };
        self.0.iter().map(of_range).sum::<usize>().saturating_sub(1)
    }

    fn ranges_from(&self, index: u32) -> &[Range<u32>] {
        &self.0[self.0.partition_point(|range| range.end <= index)..]
    }

    fn add_range(&mut self, new: Range<u32>) {
        if new.is_empty() {
            return;
        }
        let from = self.0.partition_point(|range| range.end < new.start);
        let to = self.0.partition_point(|range| range.start <= new.end);
        let merged =
            (self.0[from..to].iter()).fold(new, |all, it| all.start.min(it.start)..all.end.max(it.end));
        self.0.splice(from..to, [merged]);
    }
}

impl From<Range<u32>> for Indexes {
    fn from(range: Range<u32>) -> Self {
        let mut indexes = Self::default();
        indexes.add_range(range);
        indexes
    }
}

impl From<u32> for Indexes {
    fn from(index: u32) -> Self {
        (index..index.saturating_add(1)).into()
    }
}

impl FromStr for Indexes {
    type Err = InvalidIndexes;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let first = first.trim().parse::<u32>().ok()?;
            let last = last.trim().parse::<u32>().ok()?;
            Some(first..last.checked_add(1)?).filter(|range| !range.is_empty())
        };
        let parts = text
            .split_terminator(',')
            .map(|part| range(part).ok_or_else(|| InvalidIndexes(part.to_owned())));
        let mut ranges = parts.collect::<Result<Vec<_>, _>>()?;
        ranges.sort_by_key(|range| range.start);
        let mut indexes = Self::default();
        for range in ranges {
            indexes.add_range(range);
        }
        Ok(indexes)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "," }, range.start)?;
            if range.len() > 1 {
                write!(f, "-{}", range.end - 1)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::*;

    fn of(set: impl IntoIterator<Item = u32>) -> Indexes {
        let texts: Vec<_> = set.into_iter().map(|index| index.to_string()).collect();
        texts.join(",").parse().unwrap()
    }

    #[test]
    fn reads_any_order_and_refuses_what_is_no_index() {
        for (text, expected) in [
            ("", ""),
            ("7, 3,10 - 19", "3,7,10-19"),
            ("1-5,2-3,6", "1-6"),
            ("4,4", "4"),
        ] {
            assert_eq!(text.parse::<Indexes>().unwrap().to_string(), expected);
        }
        for text in ["5-3", "-1", "1,,2", "a", "1-", "4294967295", "1.5"] {
            assert!(text.parse::<Indexes>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn behaves_as_a_set(left in btree_set(0..120_u32, 0..100), right in btree_set(0..120_u32, 0..100), at in 0..130_u32) {
            let (mut ours, other) = (of(left.clone()), of(right.clone()));
            prop_assert_eq!(&ours.iter().collect::<BTreeSet<_>>(), &left);
            prop_assert_eq!(ours.text_length(), ours.to_string().len());
            prop_assert_eq!(ours.first_from(at), left.range(at..).next().copied());
            prop_assert_eq!(ours.within(at..at + 9), of(left.range(at..at + 9).copied()));
            prop_assert_eq!(ours.without(&other), of(&left - &right));
            let size = at % 9 + 1;
            prop_assert_eq!(ours.starts_of_groups(size), left.iter().copied().step_by(size as usize).collect::<Vec<_>>());
            ours.add(&other);
            prop_assert_eq!(ours, of(&left | &right));
        }
    }
}
