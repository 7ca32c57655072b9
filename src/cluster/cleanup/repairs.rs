//! Removes what restarts and repairs have left, by the same requests as the controller.

use kube::Client;

use crate::{
    cluster::{Failure, NODES, api, execute::repair::execute, list, retry::retry, snapshot},
    model::{
        Node, Object,
        repair::{Mark, RepairRecord},
    },
    pass::{Cordon, NodeWrite, REPLY_DEADLINE, RepairOp, RepairRequest},
};

/// Lists consistently, because the API server's cache may not show the leader's last write.
pub async fn marked_nodes(client: &Client) -> Result<Vec<Node>, Failure> {
    let nodes =
        retry(Failure::is_busy, async || list::collect(client, &NODES.everywhere().consistent(true)).await).await?;
    let is_marked = |node: &Node| node.has_our_cordon() || node.annotation(RepairRecord::ANNOTATION).is_some();
    Ok(nodes.into_iter().filter_map(Object::into_node).filter(is_marked).collect())
}

/// The step's object or condition goes first, since only the record says where it is.
pub async fn remove(client: &Client, node: &Node) -> Result<(), Failure> {
    send(client, node, |_, mark| mark.map(RepairOp::Undo)).await?;
    send(client, node, |node, mark| {
        let labels = mark.iter().flat_map(|mark| mark.labels_to_restore(node)).collect();
        let cordon = if node.has_our_cordon() { Cordon::Lift } else { Cordon::Unchanged };
        Some(RepairOp::Write(NodeWrite { record: RepairRecord::default(), cordon, labels }))
    })
    .await
}

/// Each attempt reads the node again, because the requests are conditional on its version.
async fn send(client: &Client, listed: &Node, op: fn(&Node, Option<Mark>) -> Option<RepairOp>) -> Result<(), Failure> {
    let attempt = async || {
        let Some(node) = snapshot::get_node(client, &listed.name).await? else { return Ok(()) };
        let unreadable = |error| Failure::Impossible(format!("{} cannot be read: {error}", RepairRecord::ANNOTATION));
        let current = RepairRecord::of(&node).map_err(unreadable)?.and_then(|record| record.current);
        let Some(op) = op(&node, current.map(|current| current.mark)) else { return Ok(()) };
        api::within(REPLY_DEADLINE, execute(client, &RepairRequest::new(&node, op))).await.map(drop)
    };
    retry(|failure: &Failure| failure.is_outage() || failure.is_conflict(), attempt).await
}
