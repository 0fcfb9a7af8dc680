//! Constants that the tests can override. Without the `test-hooks` feature there are none.

use serde::Deserialize;

/// Each field that is set replaces a constant of training.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestOverrides {
    /// The number of workers per thread; see `worker/lockstep.rs`.
    #[cfg(feature = "test-hooks")]
    pub lockstep: Option<usize>,
    #[cfg(feature = "test-hooks")]
    pub sparsify_threshold: Option<f32>,
    /// Whether a warm start may replay synthetic examples.
    #[cfg(feature = "test-hooks")]
    pub replay: Option<bool>,
    #[cfg(feature = "test-hooks")]
    pub min_fixed_point_bytes: Option<usize>,
    #[cfg(feature = "test-hooks")]
    pub overflow_threshold: Option<f32>,
}

/// Evaluates to a field of [`TestOverrides`] if it exists and is set, and otherwise to the default.
macro_rules! override_or {
    ($overrides:ident.$field:ident, $default:expr) => {
        cfg_select! {
            feature = "test-hooks" => { $overrides.$field.unwrap_or($default) }
            _ => { ($overrides, $default).1 }
        }
    };
}
pub(super) use override_or;
