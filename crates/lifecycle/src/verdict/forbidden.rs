//! Authorization and every built-in admission plugin share the status 403, so only their messages tell
//! them apart. A refusal that the same Pod will always get is a denial, and one that passes is not.

use super::{ApiError, QuotaRefusal, explanation};
use crate::{
    Cause,
    Verdict::{self, Denied, System, Wait},
};

/// How the explanation begins.
const OPENINGS: &[(&str, Verdict, Cause)] = &[
    // Authorization, and OwnerReferencesPermissionEnforcement.
    ("User \"", System, Cause::RBAC),
    ("cannot set blockOwnerDeletion", System, Cause::RBAC),
    ("cannot set an ownerRef", System, Cause::RBAC),
    // Any plugin whose caches are not filled yet.
    ("not yet ready to handle request", System, Cause::ServerError),
    ("caches not synchronized", System, Cause::ServerError),
    // PodSecurity, and OpenShift's security context constraints.
    ("violates PodSecurity", Denied, Cause::PodSecurity),
    (
        "unable to validate against any security context constraint",
        Denied,
        Cause::PodSecurity,
    ),
    // ResourceQuota.
    ("failed quota: ", Denied, Cause::Quota),
    ("insufficient quota to match these scopes", Denied, Cause::Quota),
    ("insufficient quota to consume", Denied, Cause::Quota),
    ("status unknown for quota", Wait, Cause::Quota),
    ("quota usage is negative", System, Cause::ServerError),
    // LimitRanger.
    ("maximum ", Denied, Cause::LimitRange),
    ("minimum ", Denied, Cause::LimitRange),
    // ServiceAccount. A new namespace gets its default account a moment after it is created.
    ("error looking up service account", System, Cause::ServiceAccount),
    ("a mirror pod may not", Denied, Cause::Admission),
    // Priority.
    ("no PriorityClass with name", Denied, Cause::Admission),
    ("the integer value of priority", Denied, Cause::Admission),
    ("the string value of PreemptionPolicy", Denied, Cause::Admission),
    // RuntimeClass.
    ("pod rejected: ", Denied, Cause::Admission),
    ("conflict: runtimeClass", Denied, Cause::Admission),
    // Plugins that are off by default: PodTolerationRestriction, PodNodeSelector, ImagePolicyWebhook,
    // LimitPodHardAntiAffinityTopology and AlwaysDeny.
    ("pod tolerations", Denied, Cause::Admission),
    ("pod node label selector", Denied, Cause::Admission),
    ("image policy webhook backend denied", Denied, Cause::Admission),
    ("one or more images rejected", Denied, Cause::Admission),
    ("affinity.PodAntiAffinity", Denied, Cause::Admission),
    ("admission control is denying", Denied, Cause::Admission),
];

/// Words within an explanation that begins with a name from the Pod.
const PHRASES: &[(&str, Verdict, Cause)] = &[
    (" max limit to request ratio per ", Denied, Cause::LimitRange),
    (
        " at this time because there was an error enforcing limit ranges",
        System,
        Cause::ServerError,
    ),
    (
        " is not allowed because service account ",
        Denied,
        Cause::Admission,
    ),
];

pub fn verdict(error: &ApiError) -> (Verdict, Cause) {
    if error
        .causes
        .iter()
        .any(|(reason, _)| reason == "NamespaceTerminating")
    {
        return (Denied, Cause::NamespaceTerminating);
    }
    if let Some(quota) = QuotaRefusal::parse(&error.message) {
        return (if quota.can_ever_fit() { Wait } else { Denied }, Cause::Quota);
    }
    let why = explanation(&error.message).trim_start_matches('[');
    let opening = OPENINGS.iter().find(|(opening, ..)| why.starts_with(opening));
    match opening.or(PHRASES.iter().find(|(phrase, ..)| why.contains(phrase))) {
        Some((_, verdict, cause)) => (*verdict, *cause),
        None if error.object_name.is_empty() => (System, Cause::RBAC),
        None => (System, Cause::Unknown),
    }
}
