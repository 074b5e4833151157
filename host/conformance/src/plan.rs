//! Validates a scenario against a manifest, and generates steps for the declared calls that it omits.

use std::sync::Arc;

use chanbox_core::Schema;
use chanbox_sandbox::{Manifest, manifest::Export};

use crate::{
    CheckError,
    call::Call,
    generated::generate_calls,
    scenario::{Lifecycle, Scenario, Step},
};

pub struct Plan {
    pub open_step: Arc<Step>,
    pub steps: Vec<Arc<Step>>,
}

impl Plan {
    pub fn new(manifest: &Manifest, scenario: Scenario) -> Result<Self, CheckError> {
        let Scenario { open, close, mut steps, .. } = scenario;
        for (number, step) in (1..).zip(&steps) {
            validate_call(manifest, &step.call).map_err(|reason| CheckError::InvalidStep { number, reason })?;
        }
        let is_empty = open.is_none() && close.is_none() && steps.is_empty();
        let build_lifecycle_step = |lifecycle: Option<Lifecycle>, call| {
            if is_empty {
                return Ok(Step::generate(call));
            }
            lifecycle.unwrap_or_default().into_step(call).map_err(CheckError::InvalidLifecycle)
        };
        let mut missing_calls = generate_calls(manifest);
        missing_calls.retain(|call| !steps.iter().any(|step| step.call.to_string() == call.to_string()));
        steps.extend(missing_calls.into_iter().map(Step::generate));
        steps.push(build_lifecycle_step(close, Call::Close)?);
        let open_step = build_lifecycle_step(open, Call::Open)?.into();
        Ok(Self { open_step, steps: steps.into_iter().map(Arc::new).collect() })
    }
}

/// Rejects a call that the host would never make.
fn validate_call(manifest: &Manifest, call: &Call) -> Result<(), String> {
    if !manifest.claimed_exports().contains(&call.export()) {
        return Err(format!("the manifest declares no capability that uses `{call}`; see its `capabilities`"));
    }
    match call {
        Call::DeleteDraft(deletion) if deletion.draft_id.is_empty() => {
            return Err("`delete_draft` requires `draft_id`".into());
        }
        Call::Send(send) if !send.draft_id.is_empty() && !manifest.claimed_exports().contains(&Export::DeleteDraft) => {
            return Err("`send` has a `draft_id`, but no rule of the manifest begins a draft's message".into());
        }
        _ => {}
    }
    let Call::Action(action) = call else { return Ok(()) };
    let Some(declaration) = manifest.actions.get(&action.name) else {
        let action_names: Vec<_> = manifest.actions.keys().map(String::as_str).collect();
        return Err(format!("the manifest declares no {call}; its actions are: {}", action_names.join(", ")));
    };
    let schema = Schema::compile(&declaration.parameters).map_err(|error| error.to_string())?;
    schema.validate(&action.arguments.clone().into()).map_err(|error| error.to_string())
}
