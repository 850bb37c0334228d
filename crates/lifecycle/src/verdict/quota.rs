use std::collections::BTreeMap;

use taskaction_api::quantity;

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
