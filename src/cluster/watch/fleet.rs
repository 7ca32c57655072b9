//! The watches of the kinds that the fleet holds.

use futures::{StreamExt, stream};
use kube::Client;
use tokio::sync::{mpsc, watch};

use super::{Event, follow};
use crate::{
    cluster::{FLEET, Served},
    controller::{Input, Need, WatchPlan},
    model::{Change, Kind, Object},
};

/// Follows every kind that the plan asks for, until the receiver is dropped.
pub async fn fleet<M: Send + 'static>(
    client: Client,
    plan: watch::Receiver<WatchPlan>,
    sender: mpsc::Sender<M>,
    wrap: fn(Input) -> M,
) {
    // Unlike `join_all`, this polls only the watch that has news.
    stream::iter(FLEET).for_each_concurrent(None, |it| while_needed(&client, *it, plan.clone(), &sender, wrap)).await;
}

async fn while_needed<M>(
    client: &Client,
    served: Served,
    mut plan: watch::Receiver<WatchPlan>,
    sender: &mpsc::Sender<M>,
    wrap: fn(Input) -> M,
) {
    let kind = served.kind;
    loop {
        let need = plan.borrow_and_update().need(kind);
        // Katalyst's kind may be listed only once, so the list must not come from a cache that lacks the latest taint.
        let source = served.everywhere().consistent(kind == Kind::CustomNodeResource).needed(need == Need::Required);
        let following = follow(client.clone(), source, plan.clone(), sender.clone(), |event| wrap(input(kind, event)));
        let next = tokio::select! {
            () = sender.closed() => None,
            () = following, if need != Need::None => None,
            next = async { Some(plan.wait_for(|plan| plan.need(kind) != need).await.ok()?.need(kind)) } => next,
        };
        match next {
            None => return,
            Some(Need::None) => drop(sender.send(wrap(Input::Unwatched(kind))).await),
            Some(Need::Required | Need::IfAllowed) => {}
        }
    }
}

fn input(kind: Kind, event: Event<Object>) -> Input {
    match event {
        Event::Listing => Input::Watched(Change::Listing(kind)),
        Event::Put(object) => Input::Watched(Change::Put(object)),
        Event::Delete(object) => Input::Watched(Change::Delete(object)),
        Event::Listed => Input::Watched(Change::Listed(kind)),
        Event::Heard => Input::Heard(kind),
        Event::Rewound => Input::Rewound(kind),
    }
}
