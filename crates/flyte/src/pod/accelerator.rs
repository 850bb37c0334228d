//! GPUs and their kin: the resource to ask for, and the nodes that have the device.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, PodSpec, PodTemplateSpec};

use super::{
    Draft,
    placement::{require, resource_names, toleration},
};
use crate::{
    messages::core::{
        GpuAccelerator,
        gpu_accelerator::{DeviceClass as Class, PartitionSizeValue},
    },
    settings::{DeviceClass, K8s},
};

/// Devices whose node label is this prefix and their name in lower case.
const DEVICE_FAMILIES: [(&str, &[&str]); 4] = [
    (
        "nvidia-",
        &[
            "A10", "A10G", "A100G", "B200", "GB200", "H100", "H200", "L4", "L40S",
        ],
    ),
    (
        "nvidia-tesla-",
        &["A100", "K80", "M60", "P4", "P100", "T4", "V100"],
    ),
    ("aws-neuron-", &["INF1", "INF2", "TRN1", "TRN1N", "TRN2", "TRN2U"]),
    (
        "amd-",
        &[
            "MI100", "MI210", "MI250", "MI250X", "MI300A", "MI300X", "MI325X", "MI350X", "MI355X",
        ],
    ),
];

const OTHER_DEVICES: [(&str, &str); 9] = [
    ("A100 80G", "nvidia-a100-80gb"),
    ("H100 80G", "nvidia-h100-80gb"),
    ("H100 MEGA 80G", "nvidia-h100-mega-80gb"),
    ("L4_VWS", "nvidia-l4-vws"),
    ("RTX PRO 6000", "nvidia-rtx-pro-6000"),
    ("V5E", "tpu-v5-lite-podslice"),
    ("V5P", "tpu-v5p-slice"),
    ("V6E", "tpu-v6e-slice"),
    ("GAUDI1", "habana-gaudi-dl1"),
];

pub struct Accelerator<'a> {
    pub resource_name: String,
    config: &'a K8s,
    wanted: Option<GpuAccelerator>,
    class: DeviceClass,
}

impl<'a> Accelerator<'a> {
    pub fn new(config: &'a K8s, wanted: Option<GpuAccelerator>) -> Self {
        let kind = wanted.as_ref().map(GpuAccelerator::device_class);
        let is_wanted = |name: &str| kind.is_some_and(|kind| kind.as_str_name().eq_ignore_ascii_case(name));
        let class = config
            .accelerator_device_classes
            .iter()
            .find(|(name, _)| is_wanted(name));
        let class = class.map(|(_, class)| class.clone()).unwrap_or_default();
        let usual = match kind {
            None => config.gpu_resource_name.as_deref().unwrap_or("nvidia.com/gpu"),
            Some(Class::NvidiaGpu) => "nvidia.com/gpu",
            Some(Class::AmdGpu) => "amd.com/gpu",
            Some(Class::AmazonNeuron) => "aws.amazon.com/neuron",
            Some(Class::HabanaGaudi) => "habana.ai/gaudi",
            Some(Class::GoogleTpu) => "google.com/tpu",
        };
        Self {
            resource_name: class.resource_name.clone().unwrap_or(usual.to_owned()),
            config,
            wanted,
            class,
        }
    }

    pub fn pod_template(&self) -> Option<&PodTemplateSpec> {
        self.class.pod_template.as_ref()?.template.as_ref()
    }

    pub fn apply(&self, draft: &mut Draft) {
        let Some(wanted) = &self.wanted else { return };
        if let Some(PartitionSizeValue::PartitionSize(size)) = &wanted.partition_size_value
            && let Some((slices, _)) = size
                .split_once("g.")
                .filter(|(count, rest)| count.parse::<u32>().is_ok() && rest.ends_with("gb"))
        {
            draft.labels.insert(
                "platform.union.ai/gpu-partition-slices".to_owned(),
                slices.to_owned(),
            );
        }
        if resource_names(&draft.spec).contains(&self.resource_name) {
            self.choose_nodes(wanted, &mut draft.spec);
        }
    }

    fn choose_nodes(&self, wanted: &GpuAccelerator, spec: &mut PodSpec) {
        let config = self.config;
        let class = &self.class;
        let (device_label, partition_label) = match wanted.device_class() {
            Class::GoogleTpu => (
                "cloud.google.com/gke-tpu-accelerator",
                "cloud.google.com/gke-tpu-topology",
            ),
            _ => (
                config
                    .gpu_device_node_label
                    .as_deref()
                    .unwrap_or("k8s.amazonaws.com/accelerator"),
                config
                    .gpu_partition_size_node_label
                    .as_deref()
                    .unwrap_or("k8s.amazonaws.com/gpu-partition-size"),
            ),
        };
        let partition_label = class
            .partition_size_node_label
            .as_deref()
            .unwrap_or(partition_label);
        if !wanted.device.is_empty() {
            pin(
                spec,
                class.device_node_label.as_deref().unwrap_or(device_label),
                &self.label_of(&wanted.device),
            );
        }
        match &wanted.partition_size_value {
            Some(PartitionSizeValue::PartitionSize(size)) => pin(spec, partition_label, size),
            Some(PartitionSizeValue::Unpartitioned(true)) => {
                let unlabelled = NodeSelectorRequirement {
                    key: partition_label.to_owned(),
                    operator: "DoesNotExist".to_owned(),
                    values: None,
                };
                let configured = class.unpartitioned_node_selector_requirement.as_ref();
                require(
                    spec,
                    configured
                        .or(config.gpu_unpartitioned_node_selector_requirement.as_ref())
                        .unwrap_or(&unlabelled),
                );
                if let Some(toleration) = class
                    .unpartitioned_toleration
                    .as_ref()
                    .or(config.gpu_unpartitioned_toleration.as_ref())
                {
                    spec.tolerations.get_or_insert_default().push(toleration.clone());
                }
            }
            Some(PartitionSizeValue::Unpartitioned(false)) | None => {}
        }
    }

    fn label_of(&self, device: &str) -> String {
        let configured = self
            .config
            .accelerator_devices
            .iter()
            .map(|(name, label)| (name.as_str(), label.as_str()));
        if let Some((_, label)) = configured
            .chain(OTHER_DEVICES)
            .find(|(name, _)| name.eq_ignore_ascii_case(device))
        {
            return label.to_owned();
        }
        let family = DEVICE_FAMILIES
            .iter()
            .find(|(_, names)| names.contains(&device.to_uppercase().as_str()));
        family.map_or(device.to_owned(), |(prefix, _)| {
            format!("{prefix}{}", device.to_lowercase())
        })
    }
}

/// Requires nodes with this label, and tolerates the taint that goes with it.
fn pin(spec: &mut PodSpec, label: &str, value: &str) {
    require(
        spec,
        &NodeSelectorRequirement {
            key: label.to_owned(),
            operator: "In".to_owned(),
            values: Some(vec![value.to_owned()]),
        },
    );
    spec.tolerations
        .get_or_insert_default()
        .push(toleration(label, Some(value)));
}
