//! `plugins.logs`: where people find a task's logs.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Logs {
    kubernetes_enabled: Option<bool>,
    kubernetes_template_uri: Option<String>,
    kubernetes_url: String,
    cloudwatch_enabled: bool,
    cloudwatch_template_uri: String,
    cloudwatch_region: String,
    cloudwatch_log_group: String,
    stackdriver_enabled: bool,
    stackdriver_template_uri: String,
    stackdriver_logresourcename: String,
    gcp_project: String,
    templates: Vec<LinkTemplate>,
    pub dynamic_log_links: BTreeMap<String, LinkTemplate>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LinkTemplate {
    pub display_name: String,
    pub template_uris: Vec<String>,
    pub message_format: String,
    pub show_while_pending: bool,
    pub hide_once_finished: bool,
    pub link_type: String,
}

impl Logs {
    /// The links that every task gets, in order.
    pub fn templates(&self) -> Vec<LinkTemplate> {
        self.templates_given(self.kubernetes_enabled.unwrap_or(true))
    }

    /// The same for a section that has no link to Kubernetes' dashboard unless it asks for one.
    pub fn explicit_templates(&self) -> Vec<LinkTemplate> {
        self.templates_given(self.kubernetes_enabled.unwrap_or(false))
    }

    fn templates_given(&self, kubernetes_enabled: bool) -> Vec<LinkTemplate> {
        let dashboard = if self.kubernetes_url.is_empty() {
            "http://localhost:30082"
        } else {
            &self.kubernetes_url
        };
        let kubernetes = format!(
            "{dashboard}/#!/log/{{{{.namespace}}}}/{{{{.podName}}}}/pod?namespace={{{{.namespace}}}}"
        );
        let cloudwatch = format!(
            "https://console.aws.amazon.com/cloudwatch/home?region={}#logEventViewer:group={};stream={}",
            self.cloudwatch_region,
            self.cloudwatch_log_group,
            "var.log.containers.{{.podName}}_{{.namespace}}_{{.containerName}}-{{.containerID}}.log",
        );
        let stackdriver = format!(
            "https://console.cloud.google.com/logs/viewer?project={}&resource={}&advancedFilter={}",
            self.gcp_project, self.stackdriver_logresourcename, "resource.labels.pod_name%3D{{.podName}}",
        );
        let built_in = [
            (
                kubernetes_enabled,
                "Kubernetes Logs",
                self.kubernetes_template_uri.as_deref().unwrap_or(""),
                kubernetes,
            ),
            (
                self.cloudwatch_enabled,
                "Cloudwatch Logs",
                &self.cloudwatch_template_uri,
                cloudwatch,
            ),
            (
                self.stackdriver_enabled,
                "Google Cloud Logs",
                &self.stackdriver_template_uri,
                stackdriver,
            ),
        ];
        let enabled =
            built_in
                .into_iter()
                .filter(|(enabled, ..)| *enabled)
                .map(|(_, name, given, default)| LinkTemplate {
                    display_name: name.to_owned(),
                    template_uris: vec![if given.is_empty() {
                        default
                    } else {
                        given.to_owned()
                    }],
                    message_format: "JSON".to_owned(),
                    ..LinkTemplate::default()
                });
        enabled.chain(self.templates.iter().cloned()).collect()
    }
}
