//! The approvals of a listener whose operator is the Python program.

use chanbox::{AdminError, Approval, EventKind, Router};

/// Waits until an approval whose id is not in `known_ids` is pending, and returns every pending one. `None` means that
/// the listener has closed.
pub async fn wait_for_approvals(router: &Router, known_ids: &[String]) -> Result<Option<Vec<Approval>>, AdminError> {
    let mut events = router.subscribe();
    loop {
        let approvals = router.list_approvals().await?;
        if approvals.iter().any(|approval| !known_ids.contains(&approval.id)) {
            return Ok(Some(approvals));
        }
        loop {
            let Some(event) = events.next().await else { return Ok(None) };
            if matches!(event.kind, EventKind::ApprovalRequested { .. } | EventKind::Missed) {
                break;
            }
        }
    }
}
