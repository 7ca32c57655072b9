//! The agents that `init` recognises. A label or an image identifies one under any name and in any namespace.

use crate::model::DaemonSet;

/// The variants are in the order in which the agents are proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Cni,
    /// It gives pods their Services or their DNS.
    Services,
    /// With the name of its driver, if that is known.
    Csi(Option<&'static str>),
    /// With the name of its resource.
    Gpu(&'static str),
    ProblemDetector,
}

pub struct Known {
    /// The agent's name in the configuration.
    pub name: &'static str,
    pub role: Role,
    /// Values of the pods' labels in [`NAME_LABELS`], or names of the DaemonSet.
    names: &'static [&'static str],
    /// How an image's repository ends.
    images: &'static [&'static str],
}

const NAME_LABELS: [&str; 4] = ["k8s-app", "app", "name", "app.kubernetes.io/name"];

/// These DaemonSets share a GPU plugin's image or labels, and are not the plugin.
const COMPANIONS: [&str; 4] = ["feature-discovery", "mps-control", "labeller", "validator"];

const fn known(
    name: &'static str,
    role: Role,
    names: &'static [&'static str],
    images: &'static [&'static str],
) -> Known {
    Known { name, role, names, images }
}

const KNOWN: [Known; 14] = [
    known("cilium", Role::Cni, &["cilium", "cilium-agent"], &["cilium"]),
    known("calico", Role::Cni, &["calico-node"], &["calico/node"]),
    known("flannel", Role::Cni, &["flannel", "kube-flannel-ds"], &["flannel"]),
    known("aws-cni", Role::Cni, &["aws-node"], &["amazon-k8s-cni"]),
    known("kube-proxy", Role::Services, &["kube-proxy"], &["kube-proxy"]),
    known("dns-cache", Role::Services, &["node-local-dns"], &["k8s-dns-node-cache"]),
    known("ebs-csi", Role::Csi(Some("ebs.csi.aws.com")), &["ebs-csi-node"], &["aws-ebs-csi-driver"]),
    known("efs-csi", Role::Csi(Some("efs.csi.aws.com")), &["efs-csi-node"], &["aws-efs-csi-driver"]),
    known(
        "gce-pd-csi",
        Role::Csi(Some("pd.csi.storage.gke.io")),
        &["csi-gce-pd-node", "gcp-compute-persistent-disk-csi-driver"],
        &["gcp-compute-persistent-disk-csi-driver"],
    ),
    known("azure-disk-csi", Role::Csi(Some("disk.csi.azure.com")), &["csi-azuredisk-node"], &["azuredisk-csi"]),
    known("csi", Role::Csi(None), &[], &["csi-node-driver-registrar"]),
    known(
        "nvidia-gpu",
        Role::Gpu("nvidia.com/gpu"),
        &[
            "nvidia-device-plugin",
            "nvidia-device-plugin-ds",
            "nvidia-device-plugin-daemonset",
            "nvidia-gpu-device-plugin",
        ],
        &["nvidia/k8s-device-plugin"],
    ),
    known(
        "amd-gpu",
        Role::Gpu("amd.com/gpu"),
        &["amdgpu-dp-ds", "amdgpu-device-plugin-daemonset"],
        &["rocm/k8s-device-plugin"],
    ),
    known("problem-detector", Role::ProblemDetector, &["node-problem-detector"], &["node-problem-detector"]),
];

/// node-problem-detector's conditions that mean a broken node, each with its agent's name.
pub const CONDITIONS: [(&str, &str); 4] = [
    ("KernelDeadlock", "kernel"),
    ("ReadonlyFilesystem", "filesystem"),
    ("ContainerRuntimeUnhealthy", "runtime"),
    ("KubeletUnhealthy", "kubelet"),
];

pub fn gpu_resources() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().filter_map(|known| if let Role::Gpu(resource) = known.role { Some(resource) } else { None })
}

pub fn recognise(set: &DaemonSet) -> Option<&'static Known> {
    let names = NAME_LABELS.iter().filter_map(|key| set.template_labels.get(key)).chain([&*set.name.name]);
    let images = set.image_names.iter().flat_map(|images| images.split(", ")).map(repository);
    let has_image = |end: &&str| images.clone().any(|image| format!("/{image}").ends_with(&format!("/{end}")));
    let matches =
        |known: &&Known| names.clone().any(|name| known.names.contains(&name)) || known.images.iter().any(has_image);
    let is_companion = COMPANIONS.iter().any(|word| set.name.name.contains(word));
    KNOWN.iter().find(matches).filter(|_| !is_companion)
}

/// An image without its tag and digest. A registry's port has a colon too.
fn repository(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(tagged, _)| tagged);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}
