//! Derives an operation's parameters, body and responses from its handler's signature.

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::NoContent,
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::api::{ErrorBody, JsonBody};

/// A type has separate schemas for input and output, since a field with a default is optional only in the first.
pub struct Schemas {
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12();
        let input_settings = settings.clone().with(|settings| settings.inline_subschemas = true);
        let output_settings = settings.with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            inputs: input_settings.for_deserialize().into_generator(),
            outputs: output_settings.for_serialize().into_generator(),
        }
    }

    pub fn into_components(mut self) -> Value {
        self.outputs.take_definitions(true).into()
    }
}

pub struct Operation<'a> {
    path: &'a str,
    fields: Value,
    parameters: Vec<Value>,
    schemas: &'a mut Schemas,
}

impl<'a> Operation<'a> {
    pub(super) fn new(path: &'a str, fields: Value, schemas: &'a mut Schemas) -> Self {
        let mut operation = Self { path, fields, parameters: Vec::new(), schemas };
        // The middleware can reject any request.
        operation.add_response::<ErrorBody>("4XX", "application/json", "The request was rejected.");
        operation.add_response::<ErrorBody>("5XX", "application/json", "The host or a channel failed.");
        operation
    }

    pub(super) fn into_json(mut self) -> Value {
        self.fields["parameters"] = self.parameters.into();
        self.fields
    }

    pub fn add_response<T: JsonSchema>(&mut self, status: &str, media_type: &str, description: &str) {
        let schema = self.schemas.outputs.subschema_for::<T>();
        let content = json!({media_type: {"schema": schema}});
        self.fields["responses"][status] = json!({"description": description, "content": content});
    }

    /// Adds a response whose body is not JSON.
    pub fn add_raw_response(&mut self, media_type: &str, description: &str) {
        self.fields["responses"]["200"] = json!({"description": description, "content": {media_type: {}}});
    }

    fn set_body(&mut self, media_type: &str, schema: Value) {
        self.fields["requestBody"] = json!({"required": true, "content": {media_type: {"schema": schema}}});
    }

    fn build_input_schema<T: JsonSchema>(&mut self) -> Value {
        self.schemas.inputs.subschema_for::<T>().to_value()
    }
}

/// An extractor. The default implementation is for one that takes nothing that a client chooses.
pub trait DescribeInput {
    fn describe(_operation: &mut Operation<'_>) {}
}

/// A handler's return type.
pub trait DescribeOutput {
    fn describe(operation: &mut Operation<'_>);
}

pub trait DescribeHandler<Inputs> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! implement_describe_handler {
    ($($input:ident),+) => {
        impl<H, F, $($input: DescribeInput),+> DescribeHandler<($($input,)+)> for H
        where
            H: FnOnce($($input),+) -> F,
            F: Future<Output: DescribeOutput>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($input::describe(operation);)+
                F::Output::describe(operation);
            }
        }
    };
}

implement_describe_handler!(A);
implement_describe_handler!(A, B);
implement_describe_handler!(A, B, C);
implement_describe_handler!(A, B, C, D);
implement_describe_handler!(A, B, C, D, E);

impl<T> DescribeInput for State<T> {}

impl DescribeInput for HeaderMap {}

impl<T: JsonSchema> DescribeInput for Path<T> {
    /// `T` is a tuple if the path has several parameters.
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.build_input_schema::<T>();
        let names = operation.path.split('/').filter_map(|segment| segment.strip_circumfix('{', '}'));
        for (index, name) in names.enumerate() {
            let schema = schema["prefixItems"].get(index).unwrap_or(&schema);
            operation.parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        }
    }
}

impl<T: JsonSchema> DescribeInput for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.build_input_schema::<T>();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let schema = remove_null(property.clone());
            operation.parameters.push(json!({"name": name, "in": "query", "required": is_required, "schema": schema}));
        }
    }
}

/// A query string has no null: a parameter of type `Option` is omitted instead.
fn remove_null(mut schema: Value) -> Value {
    let null_forms = [json!("null"), Value::Null, json!({"type": "null"})];
    for keyword in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(alternatives)) = schema.get_mut(keyword) {
            alternatives.retain(|alternative| !null_forms.contains(alternative));
        }
    }
    if let Value::Object(keywords) = &mut schema {
        keywords.retain(|_, value| !value.is_null());
    }
    schema
}

impl<T: JsonSchema> DescribeInput for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.build_input_schema::<T>();
        operation.set_body("application/json", schema);
    }
}

impl DescribeInput for Body {
    fn describe(operation: &mut Operation<'_>) {
        operation.set_body("*/*", json!({"type": "string", "format": "binary"}));
    }
}

impl<T: DescribeOutput, E> DescribeOutput for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> DescribeOutput for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_response::<T>("200", "application/json", "The request succeeded.");
    }
}

impl<T: JsonSchema> DescribeOutput for (StatusCode, Json<T>) {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_response::<T>("2XX", "application/json", "The resource was created, or the work was queued.");
    }
}

impl DescribeOutput for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.fields["responses"]["204"] = json!({"description": "The request succeeded."});
    }
}
