//! The table of options, and the parser of the attribute's argument list.
//!
//! A row of the table gives an option its field in [`Options`], its parser, and its [`Evaluation`].
//! `validate` and `expand` treat all the options with the same `Evaluation` alike.

mod batch;
mod duration;
mod parser;
mod suggestions;
mod value;

use proc_macro2::{Ident, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Path, Result, Token};

use Evaluation::{CompileTime, PerCache, PerCall, PerError, PerValue};
pub(crate) use batch::Batch;
pub(crate) use duration::DurationOption;
use parser::OptionParser;
pub(crate) use suggestions::find_closest_name;
use value::OptionValue;
pub(crate) use value::{
    Conversion, Evaluation, NotFound, ParsedOption, RefreshAhead, ShareErrors, Ttl, reject_option,
};

/// An expression that the user wrote in an option.
pub(crate) struct OptionExpression<'a> {
    pub(crate) name: &'a Ident,
    pub(crate) expr: Expr,
    pub(crate) evaluation: Evaluation,
}

/// Each row is `"name" => field: Type = method of OptionParser, evaluation, example for errors;`.
macro_rules! declare_options {
    ($($name:literal => $field:ident: $value:ty = $parse:ident, $evaluation:expr, $example:literal;)*) => {
        #[derive(Default)]
        pub(crate) struct Options {
            $(pub(crate) $field: Option<ParsedOption<$value>>,)*
        }

        impl Options {
            fn parse_option(&mut self, name: Ident, input: ParseStream<'_>) -> Result<()> {
                match name.to_string().as_str() {
                    $($name => OptionParser::new(name, input, $example).parse_into(&mut self.$field, OptionParser::$parse),)*
                    unknown => {
                        let message = suggestions::describe_unknown_option(unknown, &[$($name),*]);
                        Err(Error::new(name.span(), message))
                    }
                }
            }

            /// Returns the expressions of all the options that are present, in the order of the table.
            pub(crate) fn list_expressions(&self) -> Vec<OptionExpression<'_>> {
                let mut expressions = Vec::new();
                $(if let Some(ParsedOption { name, value }) = &self.$field {
                    let evaluation = value.override_evaluation().unwrap_or($evaluation);
                    let exprs = value.list_exprs().into_iter();
                    expressions.extend(exprs.map(|expr| OptionExpression { name, expr, evaluation }));
                })*
                expressions
            }
        }
    };
}

declare_options! {
    "ttl" => ttl: Ttl = parse_ttl, PerCache(Conversion::Identity), r#"ttl = "60s""#;
    "jitter" => jitter: Expr = parse_jitter, PerCache(Conversion::Identity), "jitter = 0.1";
    "beta" => beta: Expr = parse_beta, PerCache(Conversion::Identity), "beta = 1.0";
    "swr" => swr: DurationOption = parse_duration, PerCache(Conversion::Identity), r#"swr = "30s""#;
    "stale_if_error" => stale_if_error: DurationOption = parse_duration, PerCache(Conversion::Identity), r#"stale_if_error = "1h""#;
    "negative" => negative: DurationOption = parse_duration, PerCache(Conversion::Identity), r#"negative = "5s""#;
    "not_found" => not_found: NotFound = parse_not_found, PerError, "not_found = Error::NotFound";
    "exists" => exists: Expr = parse_argument_expression, PerCall, "exists = id > 0";
    "refresh_ahead" => refresh_ahead: RefreshAhead = parse_refresh_ahead, PerCache(Conversion::WrapInSome), r#"refresh_ahead` or `refresh_ahead(idle = "10m")"#;
    "skip" => skip: Vec<Ident> = parse_identifiers, CompileTime, "skip(db)";
    "key" => key: Expr = parse_key, PerCall, "key = user.id";
    "batch" => batch: Batch = parse_batch, CompileTime, "batch(keys = ids)";
    "capacity" => capacity: Expr = parse_capacity, PerCache(Conversion::Identity), "capacity = 10_000";
    "weight" => weight: Expr = parse_expression, PerValue, "weight = |value: &String| value.len()";
    "cache_if" => cache_if: Expr = parse_expression, PerValue, "cache_if = |value: &String| !value.is_empty()";
    "bypass_if" => bypass_if: Expr = parse_argument_expression, PerCall, "bypass_if = !use_cache";
    "cache_none" => cache_none: () = parse_flag, CompileTime, "cache_none";
    "time_to_idle" => time_to_idle: DurationOption = parse_time_to_idle, PerCache(Conversion::WrapInSome), r#"time_to_idle = "10m""#;
    "on_removal" => on_removal: Expr = parse_expression, PerValue, "on_removal = |key, value, cause| ..";
    "previous" => previous: Ident = parse_variable_name, CompileTime, "previous = cached";
    "timeout" => timeout: DurationOption = parse_timeout, PerCache(Conversion::WrapInSome), r#"timeout = "2s""#;
    "soft_timeout" => soft_timeout: DurationOption = parse_duration, PerCache(Conversion::WrapInSome), r#"soft_timeout = "100ms""#;
    "max_wait" => max_wait: DurationOption = parse_duration, PerCache(Conversion::WrapInSome), r#"max_wait = "1s""#;
    "origin" => origin: Expr = parse_expression, PerCache(Conversion::CloneOrigin), "origin = DB";
    "share_errors" => share_errors: ShareErrors = parse_share_errors, PerError, "share_errors`, `share_errors = false` or `share_errors = |e| ..";
    "map_error" => map_error: Expr = parse_expression, PerError, "map_error = |e| ..";
    "tags" => tags: Vec<Expr> = parse_tags, PerCall, r#"tags = ["users"]"#;
    "value_tags" => value_tags: Expr = parse_value_tags, PerValue, r#"value_tags = |user: &User| [format!("user:{}", user.id)]"#;
    "untracked" => untracked: () = parse_flag, CompileTime, "untracked";
    "cache" => cache: Expr = parse_expression, PerCall, "cache = USERS";
    "name" => name: Expr = parse_value, PerCache(Conversion::ToString), r#"name = "users""#;
    "inline" => inline: bool = parse_bool, CompileTime, "inline` or `inline = false";
    "crate" => crate_path: Path = parse_path, CompileTime, "crate = renamed_crate";
}

pub(crate) fn parse_options(tokens: TokenStream) -> Result<Options> {
    let parse_list = |input: ParseStream<'_>| {
        let mut options = Options::default();
        while !input.is_empty() {
            let name = input.call(Ident::parse_any).map_err(|error| {
                Error::new(error.span(), "expected the name of an option, as in `ttl = \"60s\"`")
            })?;
            options.parse_option(name, input)?;
            if !input.is_empty() && input.parse::<Token![,]>().is_err() {
                return Err(
                    input.error("options are separated by commas; add one before this token")
                );
            }
        }
        Ok(options)
    };
    parse_list.parse2(tokens)
}

impl Options {
    pub(crate) fn get_ttl_closure(&self) -> Option<&Expr> {
        match get_value(&self.ttl)? {
            Ttl::PerValue(closure) => Some(closure),
            Ttl::Fixed(_) => None,
        }
    }

    pub(crate) fn get_not_found_variant(&self) -> Option<&Path> {
        match get_value(&self.not_found)? {
            NotFound::Variant(path) => Some(path),
            NotFound::Predicate(_) => None,
        }
    }

    /// Whether the function has `inline = false`.
    pub(crate) fn forbids_inline(&self) -> bool {
        get_value(&self.inline) == Some(&false)
    }

    /// Returns the first option that cannot work with inline loads.
    pub(crate) fn find_option_requiring_spawn(&self) -> Option<&Ident> {
        get_name(&self.refresh_ahead)
            .or(get_name(&self.soft_timeout))
            .or(get_name(&self.max_wait))
            .or(get_name(&self.inline).filter(|_| self.forbids_inline()))
            .or(get_value(&self.batch).and_then(|batch| get_name(&batch.window)))
    }

    /// Returns the first option that can reject a call.
    pub(crate) fn find_rejecting_option(&self) -> Option<&Ident> {
        get_name(&self.timeout).or(get_name(&self.max_wait)).or(get_name(&self.origin))
    }

    /// Returns the first option that requires the function to return a `Result`.
    pub(crate) fn find_option_requiring_result(&self) -> Option<&Ident> {
        self.find_rejecting_option()
            .or(get_name(&self.not_found))
            .or(get_name(&self.share_errors))
            .or(get_name(&self.map_error))
    }
}

pub(crate) fn get_name<T>(option: &Option<ParsedOption<T>>) -> Option<&Ident> {
    option.as_ref().map(|option| &option.name)
}

pub(crate) fn get_value<T>(option: &Option<ParsedOption<T>>) -> Option<&T> {
    option.as_ref().map(|option| &option.value)
}
