//! Parses the tokens that follow one option's name.

use proc_macro2::Ident;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Lit, Path, Result, Token, UnOp, parenthesized, token};

use super::batch::{Batch, parse_batch};
use super::duration::DurationOption;
use super::value::{NotFound, ParsedOption, RefreshAhead, ShareErrors, Ttl, reject_option};
use crate::syntax::expressions::{get_literal, is_closure, ungroup_expr};

pub(super) struct OptionParser<'a> {
    name: Ident,
    input: ParseStream<'a>,
    /// A well-formed use of the option, for the error about a malformed one.
    example: &'static str,
}

impl<'a> OptionParser<'a> {
    pub(super) fn new(name: Ident, input: ParseStream<'a>, example: &'static str) -> Self {
        OptionParser { name, input, example }
    }

    pub(super) fn parse_into<T>(
        self,
        field: &mut Option<ParsedOption<T>>,
        parse: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<()> {
        if field.is_some() {
            return reject_option(&self.name, "is specified twice; remove one");
        }
        *field = Some(ParsedOption { value: parse(&self)?, name: self.name });
        Ok(())
    }

    fn reject_malformed<T>(&self) -> Result<T> {
        reject_option(&self.name, &format!("is malformed; write `{}`", self.example))
    }

    fn require_value<T>(&self, value: Option<T>) -> Result<T> {
        value.map_or_else(|| self.reject_malformed(), Ok)
    }

    fn has_no_value(&self) -> bool {
        self.input.is_empty() || self.input.peek(Token![,])
    }

    pub(super) fn parse_flag(&self) -> Result<()> {
        self.require_value(self.has_no_value().then_some(()))
    }

    /// Parses `= true` or `= false`. The name alone means `true`.
    pub(super) fn parse_bool(&self) -> Result<bool> {
        if self.has_no_value() {
            return Ok(true);
        }
        match get_literal(&self.parse_value()?) {
            Some(Lit::Bool(flag)) => Ok(flag.value),
            _ => self.reject_malformed(),
        }
    }

    /// Parses `= expression`.
    pub(super) fn parse_value(&self) -> Result<Expr> {
        self.require_value(self.input.parse::<Token![=]>().and_then(|_| self.input.parse()).ok())
    }

    /// Rejects a literal, because other macros take their code in strings.
    pub(super) fn parse_expression(&self) -> Result<Expr> {
        let expr = self.parse_value()?;
        self.require_value(get_literal(&expr).is_none().then_some(expr))
    }

    pub(super) fn parse_share_errors(&self) -> Result<ShareErrors> {
        if self.has_no_value() {
            return Ok(ShareErrors::Enabled);
        }
        let expr = self.parse_value()?;
        match get_literal(&expr) {
            Some(Lit::Bool(flag)) if flag.value => Ok(ShareErrors::Enabled),
            Some(Lit::Bool(_)) => Ok(ShareErrors::Disabled),
            Some(_) => self.reject_malformed(),
            None => Ok(ShareErrors::Closure(Box::new(expr))),
        }
    }

    /// Parses an expression that reads the arguments directly, and so is not a closure.
    pub(super) fn parse_argument_expression(&self) -> Result<Expr> {
        let expr = self.parse_expression()?;
        self.require_value((!is_closure(&expr)).then_some(expr))
    }

    pub(super) fn parse_key(&self) -> Result<Expr> {
        let expr = self.parse_value()?;
        if let Some(Lit::Str(_)) = get_literal(&expr) {
            let message = "a string literal in `key` would give every call the same key; write an \
                           unquoted expression over the arguments, or `key = ()` for a single entry";
            return Err(Error::new_spanned(expr, message));
        }
        self.require_value((!is_closure(&expr)).then_some(expr))
    }

    pub(super) fn parse_duration(&self) -> Result<DurationOption> {
        DurationOption::from_expr(self.parse_value()?)
    }

    pub(super) fn parse_timeout(&self) -> Result<DurationOption> {
        let timeout = self.parse_duration()?;
        if timeout.is_zero() {
            let reason = "must be greater than zero, or every load fails; increase or remove it";
            return reject_option(&self.name, reason);
        }
        Ok(timeout)
    }

    pub(super) fn parse_time_to_idle(&self) -> Result<DurationOption> {
        let time_to_idle = self.parse_duration()?;
        if time_to_idle.is_zero() {
            let reason = "must be greater than zero, or no entry is served; increase or remove it";
            return reject_option(&self.name, reason);
        }
        Ok(time_to_idle)
    }

    /// Parses `= identifier`.
    pub(super) fn parse_variable_name(&self) -> Result<Ident> {
        self.require_value(syn::parse2(self.parse_value()?.into_token_stream()).ok())
    }

    pub(super) fn parse_ttl(&self) -> Result<Ttl> {
        let expr = self.parse_value()?;
        if is_closure(&expr) {
            Ok(Ttl::PerValue(Box::new(expr)))
        } else {
            DurationOption::from_expr(expr).map(Ttl::Fixed)
        }
    }

    pub(super) fn parse_jitter(&self) -> Result<Expr> {
        self.parse_float(1.0, "a fraction from 0.0 to 1.0; write `jitter = 0.1` for ±10%")
    }

    pub(super) fn parse_beta(&self) -> Result<Expr> {
        self.parse_float(f64::MAX, "0.0 or more; write `beta = 0.0` to disable early refresh")
    }

    /// Checks that a literal is in `0.0..=max`, and converts an integer literal to a float.
    fn parse_float(&self, max: f64, requirement: &str) -> Result<Expr> {
        let expr = self.parse_value()?;
        let (sign, magnitude) = match ungroup_expr(&expr) {
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => (-1.0, &*unary.expr),
            other => (1.0, other),
        };
        let magnitude: f64 = match get_literal(magnitude) {
            None => return Ok(expr),
            Some(Lit::Float(number)) => number.base10_parse()?,
            Some(Lit::Int(number)) => number.base10_parse()?,
            Some(_) => return self.reject_malformed(),
        };
        let number = sign * magnitude;
        if !(0.0..=max).contains(&number) {
            let message = format!("`{}` ({number}) must be {requirement}", self.name);
            return Err(Error::new_spanned(expr, message));
        }
        Ok(Expr::Verbatim(magnitude.into_token_stream()))
    }

    pub(super) fn parse_capacity(&self) -> Result<Expr> {
        let expr = self.parse_value()?;
        match get_literal(&expr) {
            Some(Lit::Int(number)) if number.base10_digits() == "0" => reject_option(
                &self.name,
                "must be greater than zero; to store nothing, write `ttl = \"0s\"`",
            ),
            None | Some(Lit::Int(_)) => Ok(expr),
            Some(_) => self.reject_malformed(),
        }
    }

    /// A path whose last segment is capitalized is a variant. Any other path names a function.
    pub(super) fn parse_not_found(&self) -> Result<NotFound> {
        let expr = self.parse_expression()?;
        match ungroup_expr(&expr) {
            Expr::Path(path) if is_capitalized(&path.path) => {
                Ok(NotFound::Variant(path.path.clone()))
            }
            Expr::Path(_) | Expr::Closure(_) => Ok(NotFound::Predicate(Box::new(expr))),
            _ => reject_option(
                &self.name,
                "must be a unit variant or a closure; write `not_found = |e| matches!(e, ..)`",
            ),
        }
    }

    pub(super) fn parse_refresh_ahead(&self) -> Result<RefreshAhead> {
        if self.has_no_value() {
            return Ok(RefreshAhead { idle: None });
        }
        let idle = self.parse_parenthesized(|content| {
            let name: Ident = content.parse()?;
            content.parse::<Token![=]>()?;
            let value: Expr = content.parse()?;
            content.parse::<Option<Token![,]>>()?;
            Ok((name == "idle").then_some(value))
        })?;
        let expr = self.require_value(idle)?;
        let idle = DurationOption::from_expr(expr.clone())?;
        if idle.is_zero() {
            let message = "`idle` must be greater than zero, or no entry is ever refreshed; increase it, or \
                           remove `refresh_ahead`";
            return Err(Error::new_spanned(expr, message));
        }
        Ok(RefreshAhead { idle: Some(idle) })
    }

    pub(super) fn parse_batch(&self) -> Result<Batch> {
        parse_batch(&self.name, self.parse_parenthesized(|content| content.parse())?)
    }

    pub(super) fn parse_identifiers(&self) -> Result<Vec<Ident>> {
        let identifiers = self.parse_parenthesized(|content| {
            Punctuated::<Ident, Token![,]>::parse_terminated_with(content, Ident::parse_any)
        })?;
        Ok(identifiers.into_iter().collect())
    }

    fn parse_parenthesized<T>(
        &self,
        parse: impl FnOnce(ParseStream<'_>) -> Result<T>,
    ) -> Result<T> {
        if !self.input.peek(token::Paren) {
            return self.reject_malformed();
        }
        let content;
        parenthesized!(content in self.input);
        self.require_value(parse.parse2(content.parse()?).ok())
    }

    pub(super) fn parse_tags(&self) -> Result<Vec<Expr>> {
        match ungroup_expr(&self.parse_value()?) {
            Expr::Array(array) => Ok(array.elems.iter().cloned().collect()),
            _ => self.reject_malformed(),
        }
    }

    /// Rejects an array, which is the form of `tags`.
    pub(super) fn parse_value_tags(&self) -> Result<Expr> {
        let expr = self.parse_expression()?;
        self.require_value((!matches!(ungroup_expr(&expr), Expr::Array(_))).then_some(expr))
    }

    /// Also accepts the path in a string, as other macros do.
    pub(super) fn parse_path(&self) -> Result<Path> {
        let expr = self.parse_value()?;
        match (get_literal(&expr), ungroup_expr(&expr)) {
            (Some(Lit::Str(text)), _) => self.require_value(text.parse().ok()),
            (_, Expr::Path(path)) => Ok(path.path.clone()),
            _ => self.reject_malformed(),
        }
    }
}

fn is_capitalized(path: &Path) -> bool {
    let last_segment = path.segments.last();
    last_segment.is_some_and(|segment| segment.ident.to_string().starts_with(char::is_uppercase))
}
