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
    ("not yet ready to handle request", System, Cause::SERVER_ERROR),
    ("caches not synchronized", System, Cause::SERVER_ERROR),
    // PodSecurity, and OpenShift's security context constraints.
    ("violates PodSecurity", Denied, Cause::POD_SECURITY),
    ("unable to validate against any security context constraint", Denied, Cause::POD_SECURITY),
    // ResourceQuota.
    ("failed quota: ", Denied, Cause::QUOTA),
    ("insufficient quota to match these scopes", Denied, Cause::QUOTA),
    ("insufficient quota to consume", Denied, Cause::QUOTA),
    ("status unknown for quota", Wait, Cause::QUOTA),
    ("quota usage is negative", System, Cause::SERVER_ERROR),
    // LimitRanger.
    ("maximum ", Denied, Cause::LIMIT_RANGE),
    ("minimum ", Denied, Cause::LIMIT_RANGE),
    // ServiceAccount. A new namespace gets its default account a moment after it is created.
    ("error looking up service account", System, Cause::SERVICE_ACCOUNT),
    ("a mirror pod may not", Denied, Cause::ADMISSION),
    // Priority.
    ("no PriorityClass with name", Denied, Cause::ADMISSION),
    ("the integer value of priority", Denied, Cause::ADMISSION),
    ("the string value of PreemptionPolicy", Denied, Cause::ADMISSION),
    // RuntimeClass.
    ("pod rejected: ", Denied, Cause::ADMISSION),
    ("conflict: runtimeClass", Denied, Cause::ADMISSION),
    // Plugins that are off by default: PodTolerationRestriction, PodNodeSelector, ImagePolicyWebhook,
    // LimitPodHardAntiAffinityTopology and AlwaysDeny.
    ("pod tolerations", Denied, Cause::ADMISSION),
    ("pod node label selector", Denied, Cause::ADMISSION),
    ("image policy webhook backend denied", Denied, Cause::ADMISSION),
    ("one or more images rejected", Denied, Cause::ADMISSION),
    ("affinity.PodAntiAffinity", Denied, Cause::ADMISSION),
    ("admission control is denying", Denied, Cause::ADMISSION),
];

/// Words within an explanation that begins with a name from the Pod.
const PHRASES: &[(&str, Verdict, Cause)] = &[
    (" max limit to request ratio per ", Denied, Cause::LIMIT_RANGE),
    (" at this time because there was an error enforcing limit ranges", System, Cause::SERVER_ERROR),
    (" is not allowed because service account ", Denied, Cause::ADMISSION),
];

pub fn verdict(error: &ApiError) -> (Verdict, Cause) {
    if error.causes.iter().any(|(reason, _)| reason == "NamespaceTerminating") {
        return (Denied, Cause::NAMESPACE_TERMINATING);
    }
    if let Some(quota) = QuotaRefusal::parse(&error.message) {
        return (if quota.can_ever_fit() { Wait } else { Denied }, Cause::QUOTA);
    }
    let why = explanation(&error.message).trim_start_matches('[');
    let opening = OPENINGS.iter().find(|(opening, ..)| why.starts_with(opening));
    match opening.or(PHRASES.iter().find(|(phrase, ..)| why.contains(phrase))) {
        Some((_, verdict, cause)) => (*verdict, *cause),
        None if error.object_name.is_empty() => (System, Cause::RBAC),
        None => (System, Cause::UNKNOWN),
    }
}
