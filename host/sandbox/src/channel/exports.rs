//! Type-checks a connector's exports without instantiating it. The generated bindings check them only at each call.

use wasmtime::component::{ComponentNamedList, InstancePre, Lift, Lower, types::ComponentItem};

use crate::{
    component::{CONTRACT_VERSION, CompileError, Connector},
    imports::{InstanceState, bindings::imported::types as wit},
    manifest::Export,
};

/// Checks every function of each contract interface that `connector` exports.
pub(super) fn check_export_types(
    connector: &Connector,
    instance_pre: &InstancePre<InstanceState>,
) -> Result<(), CompileError> {
    let checker = ExportChecker { connector, instance_pre };
    checker.check_function::<(), wit::Connection>(Export::Open)?;
    checker.check_function::<(), ()>(Export::Close)?;
    checker.check_function::<(Option<&str>,), ()>(Export::Listen)?;
    checker.check_function::<(wit::Outbound,), wit::Delivery>(Export::Send)?;
    checker.check_function::<(wit::Outbound,), ()>(Export::UpdateDraft)?;
    checker.check_function::<(wit::Outbound,), ()>(Export::DeleteDraft)?;
    checker.check_function::<(&str, &str), String>(Export::Action)?;
    checker.check_function::<(wit::ExecutionEvent,), ()>(Export::OnEvent)?;
    checker.check_function::<(wit::ActivityState,), ()>(Export::Activity)?;
    checker.check_function::<(wit::Attachment,), wit::File>(Export::FetchAttachment)?;
    checker.check_function::<(wit::WebhookRequest,), Vec<wit::Entry>>(Export::Webhook)
}

struct ExportChecker<'a> {
    connector: &'a Connector,
    instance_pre: &'a InstancePre<InstanceState>,
}

impl ExportChecker<'_> {
    fn check_function<Parameters, Output>(&self, export: Export) -> Result<(), CompileError>
    where
        Parameters: ComponentNamedList + Lower,
        Output: Lift,
    {
        if !self.connector.exports(export) {
            return Ok(());
        }
        let component = self.instance_pre.component();
        let interface_name = format!("chanbox:connector/{}@{CONTRACT_VERSION}", export.interface_name());
        let item = (component.get_export_index(None, interface_name.as_str()))
            .and_then(|interface| component.get_export(Some(&interface), export.to_string().as_str()));
        let Some((ComponentItem::ComponentFunc(function), _)) = item else {
            return Err(CompileError::ExportType {
                export,
                reason: format!("`{interface_name}` has no such function"),
            });
        };
        function
            .typecheck::<Parameters, (Result<Output, wit::Error>,)>(&self.instance_pre.instance_type())
            .map_err(|error| CompileError::ExportType { export, reason: format!("{error:#}") })
    }
}
