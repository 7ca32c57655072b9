//! Who makes a pause or a release, and when, as the API server knows them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};
use tokio::time::timeout;

use super::{api, overview::cluster_time};
use crate::model::Time;

/// A pause is worth more than its author's name, so it does not wait longer than this for one.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_USER_BYTES: usize = 256;

pub struct Author {
    /// `None` if the API server did not say.
    pub user: Option<String>,
    pub now: Time,
}

impl Author {
    pub async fn ask(client: &Client) -> Self {
        let (reviews, params, review) = (Api::all(client.clone()), PostParams::default(), SelfSubjectReview::default());
        let user = async {
            let review: SelfSubjectReview =
                api::within(PATIENCE, api::call(reviews.create(&params, &review))).await.ok()?;
            let user = review.status?.user_info?.username?;
            Some(user[..user.floor_char_boundary(MAX_USER_BYTES)].to_owned())
        };
        let (user, now) = tokio::join!(user, timeout(PATIENCE, cluster_time(client)));
        Self { user, now: now.ok().and_then(Result::ok).unwrap_or_else(|| Timestamp::now().into()) }
    }
}
