//! The custom resources that fleetwarden defines. Their Rust types are the source of the CRDs.

pub mod budget;
pub mod job;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub fn crds() -> Vec<CustomResourceDefinition> {
    // Deleting a CRD deletes every object of its kind, so Argo CD, Helm and Flux are each asked not to.
    let keep = [
        ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
        ("helm.sh/resource-policy", "keep"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ];
    let mut crds = vec![job::PodMigrationJob::crd(), budget::PodUnavailableBudget::crd()];
    for crd in &mut crds {
        crd.metadata.annotations = Some(keep.map(|(key, value)| (key.into(), value.into())).into());
    }
    crds
}
