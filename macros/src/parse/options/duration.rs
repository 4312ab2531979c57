//! Durations: string literals, which are checked at compile time, or `Duration` expressions.

use std::panic::catch_unwind;
use std::time::Duration;

use humantime::DurationError;
use quote::{ToTokens, quote};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result};

use crate::syntax::expressions::ungroup_expr;

pub(crate) enum DurationOption {
    Literal(Duration),
    Expression(Box<Expr>),
}

impl DurationOption {
    pub(super) fn from_expr(expr: Expr) -> Result<Self> {
        match ungroup_expr(&expr) {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
                parse_duration_literal(text).map(DurationOption::Literal)
            }
            Expr::Lit(ExprLit { lit: number @ (Lit::Int(_) | Lit::Float(_)), .. }) => {
                let text = number.to_token_stream().to_string();
                let unit = if number.suffix().is_empty() { "s" } else { "" };
                let message =
                    format!("a duration must be a string with a unit; write `\"{text}{unit}\"`");
                Err(Error::new_spanned(number, message))
            }
            Expr::Lit(_) | Expr::Closure(_) => Err(Error::new_spanned(
                expr,
                "expected a duration; write a string such as `\"60s\"`, or a `Duration` expression",
            )),
            _ => Ok(DurationOption::Expression(Box::new(expr))),
        }
    }

    pub(crate) fn get_literal(&self) -> Option<Duration> {
        match self {
            DurationOption::Literal(duration) => Some(*duration),
            DurationOption::Expression(_) => None,
        }
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.get_literal() == Some(Duration::ZERO)
    }

    pub(crate) fn to_expr(&self) -> Expr {
        match self {
            DurationOption::Literal(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                Expr::Verbatim(quote!(::core::time::Duration::new(#seconds, #nanos)))
            }
            DurationOption::Expression(expr) => (**expr).clone(),
        }
    }
}

fn parse_duration_literal(literal: &LitStr) -> Result<Duration> {
    let text = literal.value();
    let text = text.trim();
    let reject = |message: String| Err(Error::new(literal.span(), message));
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    let lowercase_text = text.to_lowercase();
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        return reject(format!(
            "the unit `M` is ambiguous; write `\"{lowercase_text}\"` for minutes, or days for months, as in `\"30d\"`"
        ));
    }
    // humantime panics on a sum that is exactly the end of `Duration`'s range.
    let parsed = catch_unwind(|| humantime::parse_duration(&lowercase_text));
    match parsed.unwrap_or(Err(DurationError::NumberOverflow)) {
        Ok(duration) => Ok(duration),
        Err(_) if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number >= 0.0) => {
            reject(format!("the duration {text:?} has no unit; write `\"{text}s\"` for seconds"))
        }
        Err(_) if text.contains("Duration::") => {
            reject(format!("a `Duration` expression must not be quoted; write `{text}`"))
        }
        Err(_) => reject(format!(
            "{text:?} is not a duration; write one such as `\"250ms\"`, `\"1.5s\"`, `\"1h 30m\"`, `\"7d\"` or `\"forever\"`"
        )),
    }
}
