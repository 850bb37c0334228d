use std::collections::BTreeMap;

use taskaction_api::quantity;

const BEHIND_OTHERS: &str = "waiting behind other actions for room in the quota ";

/// An "exceeded quota" refusal. The API server gives the amounts only in its message, so that is parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaRefusal {
    /// The ResourceQuota's name.
    pub quota: String,
    /// The resources that did not fit, in [`quantity::nanos`].
    pub requested: BTreeMap<String, u128>,
    limited: BTreeMap<String, u128>,
}

impl QuotaRefusal {
    pub fn parse(message: &str) -> Option<Self> {
        let rest = super::explanation(message).strip_prefix("exceeded quota: ")?;
        let (quota, rest) = rest.split_once(", requested: ")?;
        let (requested, rest) = rest.split_once(", used: ")?;
        let (_, limited) = rest.split_once(", limited: ")?;
        Some(Self {
            quota: quota.to_owned(),
            requested: amounts(requested),
            limited: amounts(limited),
        })
    }

    /// Our own refusal of an action that needs this of a quota for which others are waiting.
    pub(crate) fn behind_others((quota, needs): &(String, BTreeMap<String, u128>)) -> String {
        let amounts = needs
            .iter()
            .map(|(resource, nanos)| match nanos.div_ceil(1_000_000) {
                millis if millis % 1000 == 0 => format!("{resource}={}", millis / 1000),
                millis => format!("{resource}={millis}m"),
            });
        format!(
            "{BEHIND_OTHERS}{quota}, requested: {}",
            amounts.collect::<Vec<_>>().join(",")
        )
    }

    /// The quota, and what is needed of it, by the API server's refusal or by [`Self::behind_others`].
    pub(crate) fn needs_in(message: &str) -> Option<(String, BTreeMap<String, u128>)> {
        let ours = || {
            let (quota, needs) = message.split_once(BEHIND_OTHERS)?.1.split_once(", requested: ")?;
            Some((quota.to_owned(), amounts(needs)))
        };
        Self::parse(message)
            .map(|it| (it.quota, it.requested))
            .or_else(ours)
    }

    /// Whether the request would fit if nothing else used the quota.
    pub fn can_ever_fit(&self) -> bool {
        self.requested
            .iter()
            .all(|(resource, amount)| self.limited.get(resource).is_none_or(|limit| amount <= limit))
    }
}

fn amounts(list: &str) -> BTreeMap<String, u128> {
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs
        .filter_map(|(resource, amount)| Some((resource.to_owned(), quantity::nanos(amount)?)))
        .collect()
}
