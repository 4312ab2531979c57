//! Parses the attribute's options and the function. Rules that involve more than one option, or an
//! option and the function, are in `validate`.

pub(crate) mod body;
pub(crate) mod function;
pub(crate) mod options;
mod wildcards;
