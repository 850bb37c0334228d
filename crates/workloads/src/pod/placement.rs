//! What we ask of the scheduler and of autoscalers, on top of what a template asks.

use serde_json::{Map, Value, json};
use taskaction_api::pod_templates::{object_at, pod_specs};

/// What tells Karpenter and the cluster autoscaler not to evict a Pod in order to remove its node.
const KEEP_THE_NODE: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// Adds those annotations to the metadata of a Pod or a template, unless it has a say on either.
pub fn ask_not_to_be_disrupted(metadata: &mut Map<String, Value>) {
    if let Some(annotations) = metadata.entry("annotations").or_insert(json!({})).as_object_mut()
        && KEEP_THE_NODE
            .iter()
            .all(|(key, _)| !annotations.contains_key(*key))
    {
        annotations.extend(KEEP_THE_NODE.map(|(key, value)| (key.to_owned(), value.into())));
    }
}

/// Makes every Pod of a workload prefer other nodes. It never insists, since these may be the only ones.
pub fn avoid_nodes(workload: &mut Value, nodes: &[String]) {
    if nodes.is_empty() {
        return;
    }
    // A requirement on a field takes one value, and a term needs all its requirements.
    let is_another = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
    let term = json!({"weight": 100, "preference": {"matchFields": nodes.iter().map(is_another).collect::<Value>()}});
    for spec in pod_specs(workload) {
        let affinity = spec.entry("affinity").or_insert(Value::Null);
        if affinity.is_null() {
            *affinity = json!({});
        }
        // Anything of the wrong type is left for the API server to refuse.
        let Some(for_nodes) = object_at(affinity, "/nodeAffinity") else {
            continue;
        };
        match for_nodes
            .entry("preferredDuringSchedulingIgnoredDuringExecution")
            .or_insert(Value::Null)
        {
            Value::Array(terms) => terms.push(term.clone()),
            absent @ Value::Null => *absent = json!([term]),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_that_has_a_say_on_disruption_keeps_it() {
        for (own, count) in [
            (json!({"a": "b"}), 3),
            (json!({"karpenter.sh/do-not-disrupt": "false"}), 1),
        ] {
            let mut metadata = Map::from_iter([("annotations".to_owned(), own)]);
            ask_not_to_be_disrupted(&mut metadata);
            assert_eq!(metadata["annotations"].as_object().unwrap().len(), count);
        }
    }

    #[test]
    fn the_templates_own_preferences_stay() {
        let field = "preferredDuringSchedulingIgnoredDuringExecution";
        for (affinity, count) in [
            (Value::Null, 1),
            (json!({"nodeAffinity": {field: [{"weight": 1}]}}), 2),
        ] {
            let mut pod = json!({"spec": {"containers": [], "affinity": affinity}});
            avoid_nodes(&mut pod, &["a".to_owned(), "b".to_owned()]);
            let terms = pod["spec"]["affinity"]["nodeAffinity"][field].as_array().unwrap();
            assert_eq!(terms.len(), count);
            assert_eq!(
                terms[count - 1]["preference"]["matchFields"][1]["values"],
                json!(["b"])
            );
        }
    }
}
