//! The arguments of `batch(..)`.

use proc_macro2::{Ident, TokenStream};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Lit, Result, Token};

use super::duration::DurationOption;
use super::value::{OptionValue, ParsedOption, reject_option};
use crate::syntax::expressions::{get_literal, ungroup_expr};

pub(crate) struct Batch {
    /// The argument that contains the keys.
    pub(crate) keys: Ident,
    /// `row_key` or `group_by`, which the option's name distinguishes.
    pub(crate) row_function: Option<ParsedOption<Expr>>,
    pub(crate) max_size: Option<ParsedOption<Expr>>,
    pub(crate) window: Option<ParsedOption<DurationOption>>,
}

impl OptionValue for Batch {}

impl Batch {
    pub(crate) fn is_grouped(&self) -> bool {
        self.row_function.as_ref().is_some_and(|function| function.name == "group_by")
    }

    /// Returns each expression with the name of its option.
    pub(crate) fn list_expressions(&self) -> Vec<(&Ident, Expr)> {
        let expressions = self.row_function.iter().chain(&self.max_size);
        let window = self.window.iter().map(|window| (&window.name, window.value.to_expr()));
        expressions.map(|option| (&option.name, option.value.clone())).chain(window).collect()
    }
}

/// `tokens` is the content of the parentheses after `batch_name`.
pub(super) fn parse_batch(batch_name: &Ident, tokens: TokenStream) -> Result<Batch> {
    let parse_list = |input: ParseStream<'_>| {
        Punctuated::<_, Token![,]>::parse_terminated_with(input, parse_pair)
    };
    let (mut keys, mut row_function, mut max_size, mut window) = (None, None, None, None);
    for option in parse_list.parse2(tokens)? {
        let field = match option.name.to_string().as_str() {
            "keys" => &mut keys,
            "row_key" | "group_by" => &mut row_function,
            "max_size" => &mut max_size,
            "window" => &mut window,
            _ => {
                let reason = "is not an option of `batch`; its options are `keys`, `row_key`, \
                              `group_by`, `max_size` and `window`";
                return reject_option(&option.name, reason);
            }
        };
        let name = option.name.clone();
        match field.replace(option) {
            Some(previous) if previous.name == name => {
                return reject_option(&name, "is specified twice; remove one");
            }
            Some(previous) => {
                let reason = format!(
                    "conflicts with `{}`; keep `row_key` if each key has one row, or else `group_by`",
                    previous.name
                );
                return reject_option(&name, &reason);
            }
            None => {}
        }
    }
    let Some(keys) = keys else {
        return reject_option(
            batch_name,
            "requires the argument that has the keys; add `keys = ids`",
        );
    };
    if let (Some(window), None) = (&window, &max_size) {
        let reason = "requires `max_size`, which limits a merged query; add `max_size = 500`";
        return reject_option(&window.name, reason);
    }
    max_size.iter().try_for_each(check_max_size)?;
    let parse_window = |ParsedOption { name, value }| {
        let value = DurationOption::from_expr(value)?;
        if value.is_zero() || value.get_literal() == Some(std::time::Duration::MAX) {
            return reject_option(
                &name,
                "must be finite and greater than zero; write `window = \"1ms\"`",
            );
        }
        Ok(ParsedOption { name, value })
    };
    Ok(Batch {
        keys: get_argument_name(&keys.value)?,
        row_function,
        max_size,
        window: window.map(parse_window).transpose()?,
    })
}

fn parse_pair(input: ParseStream<'_>) -> Result<ParsedOption<Expr>> {
    let name = input.parse()?;
    if input.parse::<Token![=]>().is_err() {
        return reject_option(&name, "has no value; write `batch(keys = ids, max_size = 500)`");
    }
    Ok(ParsedOption { name, value: input.parse()? })
}

fn check_max_size(max_size: &ParsedOption<Expr>) -> Result<()> {
    match get_literal(&max_size.value) {
        Some(Lit::Int(number)) if number.base10_digits() != "0" => Ok(()),
        Some(_) => {
            reject_option(&max_size.name, "must be a positive integer; write `max_size = 500`")
        }
        None => Ok(()),
    }
}

fn get_argument_name(expr: &Expr) -> Result<Ident> {
    match ungroup_expr(expr) {
        Expr::Path(path) if let Some(name) = path.path.get_ident() => Ok(name.clone()),
        _ => Err(Error::new_spanned(
            expr,
            "`keys` must be the name of an argument; write `keys = ids`",
        )),
    }
}
