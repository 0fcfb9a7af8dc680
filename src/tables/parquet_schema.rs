//! Merges the schema of a Parquet file with that of its new columns.

use parquet::basic::Repetition;
use parquet::errors::Result;
use parquet::schema::types::Type;

/// Returns the group `input`, with the fields of `patch` that it lacks appended at each depth.
pub fn merge_groups(input: &Type, patch: &Type) -> Result<Type> {
    let mut fields = input.get_fields().to_vec();
    for new in patch.get_fields() {
        match fields.iter_mut().find(|field| field.name() == new.name()) {
            None => fields.push(new.clone()),
            Some(old) if old.is_group() && new.is_group() => *old = merge_groups(old, new)?.into(),
            Some(_) => {}
        }
    }
    let info = input.get_basic_info();
    let builder = Type::group_type_builder(input.name())
        .with_fields(fields)
        .with_id(info.has_id().then(|| info.id()));
    if info.has_repetition() { builder.with_repetition(info.repetition()) } else { builder }.build()
}

/// How a column changes when the structs above it get new fields, and so can no longer be null.
#[derive(Clone, Copy, Default)]
pub struct NullStructs {
    /// The definition level at which those structs are all present.
    pub min_definition: i16,
    /// Whether the field of the innermost one that leads to the column cannot be null.
    pub is_field_required: bool,
}

impl NullStructs {
    /// Describes the column at `path` of the group `input`, which gets the fields of `patch`.
    pub fn find<'a>(mut input: &'a Type, mut patch: &'a Type, path: &[String]) -> Self {
        let get_field = |group: &'a Type, name: &str| {
            group.get_fields().iter().find(|field| field.name() == name).map(|field| &**field)
        };
        let mut result = Self::default();
        for name in path {
            let Some(field) = get_field(input, name) else { break };
            result.is_field_required = field.get_basic_info().repetition() == Repetition::REQUIRED;
            match get_field(patch, name).filter(|new| new.is_group() && field.is_group()) {
                Some(new) => (input, patch) = (field, new),
                None => break,
            }
            result.min_definition += i16::from(!result.is_field_required);
        }
        result
    }
}
