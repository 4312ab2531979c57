//! The operating mode of a cache.

use std::fmt;
use std::str::FromStr;

use crate::types::SettingError;

/// How much of its work a cache does. See [`Control::set_mode`](crate::Control::set_mode).
///
/// It parses from, and prints as, `enabled`, `coalesce-only` or `disabled`.
///
/// ```
/// use stampede_cached::Mode;
///
/// assert_eq!("Coalesce-Only".parse(), Ok(Mode::CoalesceOnly));
/// assert_eq!(Mode::Disabled.to_string(), "disabled");
/// ```
#[doc(alias = "kill switch")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Results are stored and served.
    #[default]
    Enabled,
    /// Nothing is read or stored, but concurrent calls still share one load, and `timeout` and `origin`
    /// still apply. Switching to this mode therefore causes no stampede.
    CoalesceOnly,
    /// Every call runs the function's body directly.
    Disabled,
}

impl Mode {
    /// In the order of their discriminants.
    pub(crate) const VARIANTS: [Mode; 3] = [Mode::Enabled, Mode::CoalesceOnly, Mode::Disabled];

    fn get_name(self) -> &'static str {
        match self {
            Mode::Enabled => "enabled",
            Mode::CoalesceOnly => "coalesce-only",
            Mode::Disabled => "disabled",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.get_name())
    }
}

/// Ignores letter case, surrounding whitespace and the separator between words.
impl FromStr for Mode {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let normalize = |text: &str| text.trim().replace(['-', '_', ' '], "").to_ascii_lowercase();
        let name = normalize(text);
        Mode::VARIANTS.into_iter().find(|mode| normalize(mode.get_name()) == name).ok_or_else(|| {
            SettingError::new(format!(
                "the cache mode {text:?} is not valid; write `enabled`, `coalesce-only` or `disabled`"
            ))
        })
    }
}
